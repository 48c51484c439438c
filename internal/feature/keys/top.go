package keys

import (
	"cmp"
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
	Sort  string `query:"sort" enum:"requests,reads,writes,bytes,cost" default:"requests"`
	Limit int    `query:"limit" minimum:"1" maximum:"200" default:"100"`
}

const noProxy = "this node runs no Redis proxy: start it with --redis, or give its configuration a redis section"

func (f *Feature) routeTop() {
	op := web.Op("GET /v1/top", "get-top", "Show the hottest keys and each shard's load, over the fleet")
	web.Route(f.env.Routes, op, func(ctx context.Context, in *topInput) (apiv1.Top, error) {
		return f.Top(ctx, in.Sort, in.Limit)
	})

	op = web.Op("GET /v1/shards", "list-shards", "List the Redis primaries")
	web.Route(f.env.Routes, op, func(ctx context.Context, _ *web.None) (apiv1.Shards, error) {
		if f.proxy == nil {
			return apiv1.Shards{}, huma.Error404NotFound(noProxy)
		}
		return f.proxy.shards(ctx), nil
	})
}

// Top returns the fleet's hottest keys: the proxies', and those that programs report.
func (f *Feature) Top(ctx context.Context, sort string, limit int) (apiv1.Top, error) {
	top := apiv1.Top{At: time.Now().UTC(), Shards: []apiv1.ShardLoad{}, Keys: []apiv1.KeyLoad{}, Nodes: []apiv1.Node{}}
	if f.proxy != nil {
		top = f.proxy.top(ctx, sort, limit)
		top.Tenants = f.tenants.Busiest(sort)
	}
	apps, partial := f.apps.top(ctx, time.Now(), sort, limit)
	top.Apps, top.Partial = apps, cmp.Or(top.Partial, fleet.Note(partial))
	if top.Partial == "" {
		top.Partial = f.env.Roster.Partial(ctx)
	}
	return top, nil
}

func (p *redisProxy) top(ctx context.Context, sort string, limit int) apiv1.Top {
	others, partial := p.board.Others(ctx)
	var reports []Report
	for _, other := range others {
		other.Report.Node.AgeSeconds = other.Age.Seconds()
		reports = append(reports, other.Report)
	}
	own := p.report()
	if partial != nil && !slices.Contains(own.Node.Notices, partial.Error()) {
		own.Node.Notices = append(own.Node.Notices, partial.Error())
	}
	top := p.weighedTop(append(reports, own), sort, limit)
	top.At, top.Partial = time.Now().UTC(), fleet.Note(partial)
	for _, s := range p.Backend.Topology().Shards {
		if i := slices.IndexFunc(top.Shards, func(l apiv1.ShardLoad) bool { return l.Name == s.Name() }); i >= 0 {
			top.Shards[i].Down = !s.Up()
		}
	}
	return top
}

func (p *redisProxy) shards(ctx context.Context) apiv1.Shards {
	list := apiv1.Shards{Backend: "shards"}
	if p.Backend.IsCluster() {
		list.Backend = "cluster"
	} else if p.cfg.Sentinel != nil {
		list.Backend = "sentinel"
	}
	topology, loads := p.Backend.Topology(), p.top(ctx, "", 0).Shards
	slots := map[*backend.Shard]int{}
	list.Twemproxy = topology.Placement != nil && topology.Placement.Layout.Ring != nil
	for slot := 0; slot < shard.Slots && !list.Twemproxy; slot++ {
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
func (p *redisProxy) report() Report {
	seen, faults := p.stage.Report(), p.faults()
	r := Report{Load: seen.Summary, WouldSave: seen.WouldSave, Actions: map[string][]string{}, Node: apiv1.Node{
		Name: p.env.Name, Version: p.env.Version, Clients: p.server.Stats().Clients,
		Notices:    slices.Concat(faults, p.blockNotices(), p.standalone.Notices(), p.Backend.Notices()),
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
			notices = append(notices, "shard "+s.Name()+" at "+s.Addr()+" is down; its keys are not served")
		}
	}
	if err := p.env.State.Trouble(); err != nil {
		notices = append(notices, "serving on the last known state, and blind to other nodes: "+err.Error())
	}
	return notices
}

// newBoard returns the board that shows this node's load, and tells it which keys are hot only in sum.
func (p *redisProxy) newBoard() *fleet.Board[Report] {
	var hot []string
	return fleet.NewBoard(p.env.State, p.env.ID, fleet.Reports[Report]{
		Name: "keys", Sum: sumReports,
		Own: func() (Report, bool) { return p.report().head(), true },
		Hear: func(v fleet.View[Report]) {
			var next []string
			if _, threshold := p.hot.mode(); v.Recent && v.Nodes > 1 {
				next = hotInSum(v.Sum, threshold, hot)
			}
			if !slices.Equal(next, hot) {
				hot = next
				p.hot.setFleetKeys(hot)
			}
		},
	})
}
