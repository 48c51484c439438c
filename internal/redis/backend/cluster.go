package backend

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// A cluster follows the topology of a Redis Cluster.
type cluster struct {
	backend *Backend
	seeds   []*endpoint

	// Only find uses these.
	nodes  []string // every node last heard of, replicas too
	source *informant

	mu sync.Mutex
	// strays are nodes that a redirect has named, and that own no slot yet.
	strays map[string]*Shard
}

// find reads the topology from one node. It keeps to that node while it answers,
// because nodes hear of changes at different times, and going from one to
// another would undo and redo them.
func (c *cluster) find(ctx context.Context) error {
	var first error
	for _, e := range c.candidates() {
		if c.source == nil || c.source.endpoint.addr != e.addr {
			c.source = c.backend.newInformant(e, c.source)
		}
		replies, err := c.source.ask(ctx, resp.Command("CLUSTER", "SLOTS"), resp.Command("CLUSTER", "INFO"))
		if err == nil {
			err = c.adopt(e, replies[0], replies[1])
		}
		if err == nil {
			return nil
		}
		if !isMistake(err) {
			err = describe("cluster node "+e.addr, err)
		}
		if first == nil || isMistake(err) && !isMistake(first) {
			first = err
		}
	}
	return first
}

func (c *cluster) candidates() []*endpoint {
	var list []*endpoint
	if c.source != nil {
		list = append(list, c.source.endpoint)
	}
	for _, addr := range c.nodes {
		list = append(list, c.seeds[0].at(addr))
	}
	seen := map[string]bool{}
	return slices.DeleteFunc(append(list, c.seeds...), func(e *endpoint) bool {
		again := seen[e.addr]
		seen[e.addr] = true
		return again
	})
}

func (c *cluster) adopt(from *endpoint, slots, info resp.Raw) error {
	if slots.IsErrorWith("NOAUTH") || isOccupied(slots) {
		return &RefusalError{slots}
	}
	if slots.IsError() {
		return setupError{fmt.Errorf("cluster node %s refused CLUSTER SLOTS: %w", from.addr, slots.Err())}
	}
	// A node that is cut off from the others keeps an old view for ever.
	if c.backend.Topology() != nil && strings.Contains(string(info.Bytes()), "cluster_state:fail") {
		return errors.New("it says that the cluster is down")
	}
	type span struct{ first, last int64 }
	owned := map[string][]span{}
	var nodes []string
	for r := range slots.Values() {
		v := slices.Collect(r.Values())
		if len(v) < 3 {
			continue
		}
		first, _ := v[0].Int()
		last, _ := v[1].Int()
		for i, node := range v[2:] {
			addr := resolve(from.addr, string(node.At(0).Bytes()), string(node.At(1).Bytes()))
			nodes = append(nodes, addr)
			if i == 0 {
				owned[addr] = append(owned[addr], span{max(first, 0), min(last, shard.Slots-1)})
			}
		}
	}
	if len(owned) == 0 {
		return setupError{fmt.Errorf("cluster node %s knows of no slot that has an owner", from.addr)}
	}
	slices.Sort(nodes)
	c.nodes = slices.Compact(nodes)

	c.mu.Lock()
	defer c.mu.Unlock()
	// A slot with no owner goes to the first shard, which gives Redis's own error.
	owners := new([shard.Slots]uint16)
	var shards []*Shard
	for i, addr := range slices.Sorted(maps.Keys(owned)) {
		shards = append(shards, c.shardAt(addr))
		delete(c.strays, addr)
		for _, s := range owned[addr] {
			for slot := s.first; slot <= s.last; slot++ {
				owners[slot] = uint16(i)
			}
		}
	}
	c.backend.publish(shards, owners)
	return nil
}

// resolve gives the address that a node has named. No host means its own.
func resolve(speaker, host, port string) string {
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(speaker)
	}
	return net.JoinHostPort(host, port)
}

// shardAt needs c.mu.
func (c *cluster) shardAt(addr string) *Shard {
	if t := c.backend.Topology(); t != nil {
		if s := t.Named(addr); s != nil {
			return s
		}
	}
	if c.strays[addr] == nil {
		c.strays[addr] = c.backend.newShard(addr, c.seeds[0].at(addr))
	}
	return c.strays[addr]
}

func (c *cluster) closeIdleStrays() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.strays {
		s.closeIdle()
	}
}

// A Redirect is a Cluster node declining a request, which it has not run.
type Redirect struct {
	// To is where to try next. It is nil if the slot is in flux, and the request
	// should start again after a pause.
	To *Shard
	// Asking means that ASKING must come first.
	Asking bool
}

// IsRedirect reports whether a Cluster node has declined a request.
func IsRedirect(reply resp.Raw) bool {
	if !reply.IsError() {
		return false
	}
	// A script that has begun may meet the same errors, and must not run again.
	return (reply.IsErrorWith("MOVED ") || reply.IsErrorWith("ASK ")) && len(strings.Fields(string(reply))) == 3 ||
		reply.IsErrorWith("TRYAGAIN Multiple keys") && !strings.Contains(string(reply), "script") ||
		reply.IsErrorWith("CLUSTERDOWN ") && !strings.Contains(string(reply), "script")
}

// Redirect reads a reply from this shard for which IsRedirect is true.
func (s *Shard) Redirect(reply resp.Raw) Redirect {
	fields := strings.Fields(string(reply.Bytes()))
	if fields[0] != "ASK" && fields[0] != "TRYAGAIN" {
		s.backend.Refresh()
	}
	if fields[0] != "MOVED" && fields[0] != "ASK" {
		return Redirect{}
	}
	// An IPv6 address comes without brackets.
	colon := strings.LastIndexByte(fields[2], ':')
	if _, err := strconv.ParseUint(fields[2][colon+1:], 10, 16); colon < 0 || err != nil {
		return Redirect{}
	}
	c := s.backend.cluster
	c.mu.Lock()
	defer c.mu.Unlock()
	addr := resolve(s.Addr(), fields[2][:colon], fields[2][colon+1:])
	return Redirect{To: c.shardAt(addr), Asking: fields[0] == "ASK"}
}
