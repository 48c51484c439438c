package keys

import (
	"context"
	"slices"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/web"
	"github.com/heatsink/heatsink/shard"
)

type topInput struct {
	Sort  string `query:"sort" enum:"requests,reads,writes,bytes" default:"requests"`
	Limit int    `query:"limit" minimum:"1" maximum:"200" default:"100"`
}

const noProxy = "this node runs no Redis proxy: start it with --redis, or give its configuration a redis section"

func (f *Feature) routeTop() {
	op := web.Op("GET /v1/top", "get-top", "Show the hottest keys and each shard's load, over the fleet")
	web.Route(f.env.Routes, op, func(ctx context.Context, in *topInput) (apiv1.Top, error) {
		return f.Top(ctx, in.Sort, in.Limit)
	})

	op = web.Op("GET /v1/shards", "list-shards", "List the Redis primaries")
	web.Route(f.env.Routes, op, func(context.Context, *web.None) (apiv1.Shards, error) {
		if f.proxy == nil {
			return apiv1.Shards{}, huma.Error404NotFound(noProxy)
		}
		return f.proxy.shards(), nil
	})
}

// Top returns the fleet's hottest keys: the proxies', and those that programs report.
func (f *Feature) Top(_ context.Context, sort string, limit int) (apiv1.Top, error) {
	top := apiv1.Top{At: time.Now().UTC(), Shards: []apiv1.ShardLoad{}, Keys: []apiv1.KeyLoad{}, Nodes: []apiv1.Node{}}
	if f.proxy != nil {
		top = f.proxy.top(sort, limit)
		top.Tenants = f.tenants.Busiest(sort)
	}
	var err error
	if top.Apps, err = f.apps.Top(time.Now(), sort, limit); err != nil {
		f.env.Log.Warn("some nodes' reports of programs cannot be read", "error", err)
	}
	return top, nil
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
	if p.Backend.IsCluster() {
		list.Backend = "cluster"
	} else if p.cfg.Sentinel != nil {
		list.Backend = "sentinel"
	}
	topology, loads := p.Backend.Topology(), p.top("", 0).Shards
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
		Name: p.env.Name, Version: p.env.Version, Clients: p.server.Stats().Clients,
		Notices:    slices.Concat(faults, p.standalone.Idle(), p.Backend.Notices()),
		Degraded:   len(faults) > 0,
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
	for _, s := range p.Backend.Topology().Shards {
		if !s.Up() {
			notices = append(notices, "shard "+s.Name()+" at "+s.Addr()+" is down; its keys get errors")
		}
	}
	if err := p.env.State.Trouble(); err != nil {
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
		own.Tenants = p.tenants.Published()
		// The state logs a loss of etcd, and the next report takes this one's place.
		if err := p.exchange.Publish(ctx, own); err != nil {
			p.env.Log.Debug("cannot publish this node's load", "error", err)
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
