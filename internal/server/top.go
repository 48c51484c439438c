package server

import (
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/shard"
)

type topInput struct {
	Sort  string `query:"sort" enum:"requests,reads,writes,bytes" default:"requests"`
	Limit int    `query:"limit" minimum:"1" maximum:"200" default:"100"`
}

// routeTop serves the proxy's views. With a nil p there is only what programs report.
func routeTop(n *node, p *redisProxy) {
	noProxy := huma.Error404NotFound("this node runs no Redis proxy: start it with --redis, or give its configuration a redis section")
	huma.Register(n.api, huma.Operation{
		OperationID: "get-top", Method: http.MethodGet, Path: "/v1/top",
		Summary: "Show the hottest keys and each shard's load, over the fleet",
	}, func(_ context.Context, in *topInput) (*body[apiv1.Top], error) {
		if p == nil {
			return &body[apiv1.Top]{n.withApps(topWithoutProxy(), in)}, nil
		}
		top := p.top(in.Sort, in.Limit)
		top.Tenants = n.tenantLoad.busiest(in.Sort)
		return &body[apiv1.Top]{n.withApps(top, in)}, nil
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "list-shards", Method: http.MethodGet, Path: "/v1/shards",
		Summary: "List the Redis primaries",
	}, func(context.Context, *struct{}) (*body[apiv1.Shards], error) {
		if p == nil {
			return nil, noProxy
		}
		return &body[apiv1.Shards]{p.shards()}, nil
	})
}

func (p *redisProxy) top(sort string, limit int) apiv1.Top {
	now := time.Now()
	own := p.report()
	others, err := p.exchange.Others(now)
	if err != nil {
		own.Node.Notices = append(own.Node.Notices, "some nodes are left out, because their reports cannot be read")
	}
	top := fleet.Top(append(others, own), sort, limit)
	top.At = now.UTC()
	return top
}

func (p *redisProxy) shards() apiv1.Shards {
	list := apiv1.Shards{Backend: "shards"}
	if p.backend.IsCluster() {
		list.Backend = "cluster"
	} else if p.node.cfg.Redis.Sentinel != nil {
		list.Backend = "sentinel"
	}
	topology, loads := p.backend.Topology(), p.top("", 0).Shards
	slots := map[*backend.Shard]int{}
	for slot := range shard.Slots {
		slots[topology.Owner(slot)]++
	}
	for _, s := range topology.Shards {
		row := apiv1.Shard{Name: s.Name(), Addr: s.Addr(), Slots: slots[s], Up: s.Up()}
		if i := slices.IndexFunc(loads, func(l apiv1.ShardLoad) bool { return l.Name == s.Name() }); i >= 0 {
			row.Load = loads[i].Load
		}
		list.Shards = append(list.Shards, row)
	}
	return list
}

// report is this node's view of the last second.
func (p *redisProxy) report() fleet.Report {
	seen, faults := p.stage.Report(), p.faults()
	r := fleet.Report{Load: seen.Summary, WouldSave: seen.WouldSave, Actions: map[string][]string{}, Node: apiv1.Node{
		Name: p.node.name, Version: p.node.version, Clients: p.server.Stats().Clients,
		Notices: slices.Concat(faults, idleShards(p.node.cfg.Redis, p.backend.Topology()), p.backend.Notices()), Degraded: len(faults) > 0,
		SavedTotal: seen.Totals.Cached + seen.Totals.Coalesced + seen.Totals.Combined,
	}}
	r.Node.Mode, r.Node.Threshold = p.hot.mode()
	for i, k := range r.Load.Keys {
		r.Load.Keys[i].Key = apiv1.EscapeKey(k.Key)
		if actions := p.stage.Actions(k.Key); len(actions) > 0 {
			r.Actions[r.Load.Keys[i].Key] = actions
		}
		r.Load.Keys[i].Hot = k.Hot || p.hot.inSum(k.Key)
	}
	for i, k := range r.WouldSave.Keys {
		r.WouldSave.Keys[i].Key = apiv1.EscapeKey(k.Key)
	}
	return r
}

// faults says what is out of the node's reach.
func (p *redisProxy) faults() []string {
	var notices []string
	for _, s := range p.backend.Topology().Shards {
		if !s.Up() {
			notices = append(notices, "shard "+s.Name()+" at "+s.Addr()+" is down; its keys get errors")
		}
	}
	if err := p.node.state.Trouble(); err != nil {
		notices = append(notices, "serving on the last known state, and blind to other nodes: "+err.Error())
	}
	return notices
}

// share publishes this node's load and learns which keys are hot in sum, until ctx ends.
func (p *redisProxy) share(ctx context.Context) {
	var hot []string
	for tick := time.Tick(fleet.Interval); ; {
		own := p.report()
		others, _ := p.exchange.Others(time.Now()) // top says if some cannot be read
		if next := fleet.HotInSum(append(others, own), own.Node.Threshold, hot); !slices.Equal(next, hot) {
			hot = next
			p.hot.setFleetKeys(hot)
		}
		own.Tenants = p.node.tenantLoad.published()
		// The state logs a loss of etcd, and the next report takes this one's place.
		if err := p.exchange.Publish(ctx, own); err != nil {
			p.node.log.Debug("cannot publish this node's load", "error", err)
		}
		select {
		case <-tick:
		case <-ctx.Done():
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
			defer cancel()
			_ = p.exchange.Withdraw(ctx) // or else it expires
			return
		}
	}
}
