package mover

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

const (
	ackPoll = time.Millisecond
	// listEvery paces CLIENT LIST, which is slow with many clients.
	listEvery = 50 * time.Millisecond
)

// rollCall returns when no node can use a source without knowing the attempt's
// revision, which the fences must have already.
//
// A link is named before its node reads the fence, and the fence is written before
// the links are listed. So a link either has seen the fence or is on the list, and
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
			if links, err = c.links(); err != nil {
				return err
			}
			if mayKill = mayKill && len(links[a.opts.ID]) > 0 && c.mayKill(); !mayKill {
				if members, err = a.members(ctx); err != nil {
					return err
				}
				if a.state.Journal && !maps.Equal(members, a.journalists) {
					return errors.New("a node started or stopped, so some writes may have gone unreported")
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
			return a.cutOff(c, silent, links)
		case late:
			wait = listEvery
			a.update(func(p *progress) { p.Note = waitingFor(silent[0], members, c.name) })
		}
		if !pause(ctx, wait) {
			return ctx.Err()
		}
	}
}

func waitingFor(id string, members map[string]member, shard string) string {
	if node, known := members[id]; known {
		return "waiting for node " + node.Name + ", since shard " + shard + " will not let it be cut off; if it is gone for good, run " +
			"heatsink move forget " + node.Name
	}
	return "waiting for the node whose connections to shard " + shard + " are named " + backend.LinkName(id)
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
		switch revision, objection, _ := strings.Cut(string(acks.Field(id).Bytes()), " "); {
		case revision != strconv.FormatInt(int64(a.state.Revision), 10):
			silent = append(silent, id)
		case objection != "":
			return nil, refusef("%s", objection)
		}
	}
	return silent, nil
}

// links returns the ids of Heatsink's connections by node, or none if Redis will not list them.
func (c *conn) links() (map[string][]string, error) {
	list, err := c.do("CLIENT", "LIST")
	if isRefusal(err) {
		return nil, nil
	}
	links := map[string][]string{}
	for line := range strings.Lines(string(list.Bytes())) {
		id, _, _ := strings.Cut(strings.TrimPrefix(line, "id="), " ")
		_, name, _ := strings.Cut(line, " name=")
		if node := backend.NodeOfLink(name); node != "" {
			links[node] = append(links[node], id)
		}
	}
	return links, err
}

func (c *conn) mayKill() bool {
	_, err := c.do("CLIENT", "KILL", "ID", "9223372036854775807")
	return err == nil
}

func (a *attempt) cutOff(c *conn, nodes []string, links map[string][]string) error {
	kills := &pipeline{}
	for _, node := range nodes {
		for _, id := range links[node] {
			kills.add("CLIENT", "KILL", "ID", id)
		}
	}
	a.opts.Logger.Warn("closing the connections of nodes that did not acknowledge a move", "shard", c.name, "nodes", len(nodes), "connections", kills.n)
	replies, err := c.run(kills)
	for _, reply := range replies {
		if err == nil {
			err = c.verdict("CLIENT KILL", reply)
		}
	}
	return err
}
