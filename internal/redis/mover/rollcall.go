package mover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const (
	ackPoll = time.Millisecond
	// listEvery paces CLIENT LIST, which is slow with many clients.
	listEvery = 50 * time.Millisecond
)

// rollCall returns when no node can use a source without knowing the attempt's
// revision, which the signposts must have already.
//
// A link is named before its node reads the signpost, and the signpost is written before
// the links are listed. So a link either has seen the signpost or is on the list, and
// its node must then acknowledge or lose it.
func (a *attempt) rollCall(ctx context.Context, patience time.Duration) error {
	deadline := time.Now().Add(patience)
	for _, s := range a.sources {
		if err := a.callRoll(ctx, s.conn, deadline); err != nil {
			return err
		}
	}
	return nil
}

func (a *attempt) callRoll(ctx context.Context, c *conn, deadline time.Time) error {
	var links map[string][]string
	var members map[string]member
	var listed time.Time
	// A node that is cut off would take its journal along.
	mayKill := !a.state.Journal
	for {
		var err error
		if time.Since(listed) > listEvery {
			links, err = c.links()
			if err != nil {
				return err
			}
			mayKill = mayKill && len(links[a.opts.ID]) > 0 && c.mayKill()
			if !mayKill {
				members, err = a.members(ctx, c.shard)
				if err != nil {
					return err
				}
				if last, _ := a.store.turnover.Get(only); a.state.Journal && last.Rev != a.turnover {
					return fmt.Errorf("node %s started or stopped, so some writes may have gone unreported", last.Value)
				}
			}
			listed = time.Now()
		}
		silent, err := a.silent(c, slices.Concat(slices.Collect(maps.Keys(links)), slices.Collect(maps.Keys(members))))
		if err != nil || len(silent) == 0 {
			return err
		}
		wait := ackPoll
		switch late := time.Now().After(deadline); {
		case late && mayKill && slices.Contains(silent, a.opts.ID):
			return errors.New("this node's own requests to shard " + c.name + " have not ended")
		case late && mayKill:
			return a.cutOff(ctx, c, silent, links)
		case late:
			wait = listEvery
			a.note(waitingFor(silent[0], members, c.name))
		}
		if clock.Sleep(ctx, wait) != nil {
			return ctx.Err()
		}
	}
}

func waitingFor(id string, members map[string]member, shard string) string {
	if node, known := members[id]; known {
		return waitingForNode(node.Name, "shard "+shard+" will not let it be cut off")
	}
	return "waiting for the node whose connections to shard " + shard + " are named " + backend.LinkName(id)
}

func waitingForNode(name, why string) string {
	return "waiting for node " + name + ", since " + why + "; if it is gone for good, run heatsink move forget " + name
}

// silent returns the nodes that have not acknowledged the attempt's revision.
func (a *attempt) silent(c *conn, nodes []string) ([]string, error) {
	acks, err := c.do("HGETALL", placement.AcksKey)
	if err != nil {
		return nil, err
	}
	slices.Sort(nodes)
	var silent []string
	for _, id := range slices.Compact(nodes) {
		switch revision, objection := ackOf(acks, id); {
		case revision != a.state.Revision:
			silent = append(silent, id)
		case objection != "":
			return nil, refusef("%s", objection)
		}
	}
	return silent, nil
}

// ackOf returns the revision that a node last acknowledged, or 0, and any objection.
func ackOf(acks resp.Raw, node string) (placement.Revision, string) {
	number, objection, _ := strings.Cut(string(acks.Field(node).Bytes()), " ")
	revision, _ := strconv.ParseInt(number, 10, 64)
	return placement.Revision(revision), objection
}

// links returns the ids of Heatsink's connections by node, or none if Redis will not list them.
func (c *conn) links() (map[string][]string, error) {
	connections, err := c.connections()
	links := map[string][]string{}
	for _, connection := range connections {
		if node := connection.node(); node != "" {
			links[node] = append(links[node], connection.field("id"))
		}
	}
	return links, err
}

// noClient is an id that no connection has.
const noClient = "9223372036854775807"

func (c *conn) mayKill() bool {
	_, err := c.do("CLIENT", "KILL", "ID", noClient)
	return err == nil
}

// cutOff closes the links of nodes, so that they must read the signpost. One that has come
// back from that, and has still not acknowledged anything, is taken to be unable to.
func (a *attempt) cutOff(ctx context.Context, c *conn, nodes []string, links map[string][]string) error {
	acks, err := c.do("HGETALL", placement.AcksKey)
	if err != nil {
		return err
	}
	kills := &client.Pipeline{}
	for _, node := range nodes {
		last, _ := ackOf(acks, node)
		if last.Term() != a.state.Revision.Term() && slices.Contains(a.ejected[c.name], node) {
			members, _ := a.members(ctx, c.shard) // Its links' name will do.
			return refusef("node %s uses shard %s but does not acknowledge the move; "+
				"check the user and password in its URL for that shard",
				cmp.Or(members[node].Name, backend.LinkName(node)), c.name)
		}
		a.ejected[c.name] = append(a.ejected[c.name], node)
		for _, id := range links[node] {
			kills.Add("CLIENT", "KILL", "ID", id)
		}
	}
	a.opts.Logger.Warn("closing the connections of nodes that did not acknowledge a move",
		"shard", c.name, "nodes", len(nodes), "connections", kills.Len())
	replies, err := c.run(kills)
	for _, reply := range replies {
		err = cmp.Or(err, c.verdict("CLIENT KILL", reply))
	}
	return err
}
