package tenants

import (
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/tenant"
	"github.com/heatsink/heatsink/internal/web"
)

const (
	// topTenants is how many tenants top shows.
	topTenants = 10
	// fleetMemory is longer than a node takes to find that it has lost etcd.
	fleetMemory = 30 * time.Second
)

// load measures and caps tenants.
type load struct {
	*site
	stage    *tenant.Stage // nil if there is nothing to measure
	exchange *fleet.Exchange
	caps     atomic.Pointer[[]tenant.Cap]
	peers    atomic.Pointer[[]tenant.Report]
}

type tenantsInput struct {
	Sort  string `query:"sort" enum:"requests,reads,writes,bytes,share" default:"requests"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func newLoad(s *site) (_ *load, err error) {
	t := &load{site: s, exchange: fleet.NewExchange(s.State, s.ID)}
	t.caps.Store(new([]tenant.Cap))
	t.peers.Store(new([]tenant.Report))
	s.Interventions.Register(intervention.Kind{Name: apiv1.KindCap, Check: t.checkCap})
	op := web.Op("GET /v1/tenants", "list-tenants", "Rank tenants by their load, over the fleet")
	web.Route(s.Routes, op, func(ctx context.Context, in *tenantsInput) (apiv1.Tenants, error) {
		return t.Tenants(ctx, in.Sort, in.Limit)
	})

	opts := tenant.Options{Key: s.cfg.Tenants.Key, Wait: s.cfg.Tenants.CapWait, Shell: s.shellOfRequest()}
	if s.Backend == nil || opts.Key.IsZero() && opts.Shell == nil {
		return t, nil
	}
	if t.stage, err = tenant.New(opts); err != nil {
		return nil, err
	}
	s.Interventions.Follow(t.setCaps, apiv1.KindCap)
	s.Metrics.Add(t.collect)
	s.Life.Go(t.run)
	return t, nil
}

// Stage returns the stage that measures and caps tenants, or nil if there is nothing to measure.
func (t *load) Stage() call.Stage {
	if t.stage == nil {
		return nil
	}
	return t.stage
}

func (t *load) checkCap(req *apiv1.InterventionRequest) error {
	if t.Backend == nil {
		return errors.New("a cap limits requests through the Redis proxy, and this node runs none")
	}
	c, err := capOf("", req.Target, req.Params)
	if err != nil {
		return err
	}
	req.Target = apiv1.EscapeKey(c.Tenant)
	return t.cfg.Tenants.Key.Check(c.Tenant)
}

func capOf(id, target string, params map[string]string) (tenant.Cap, error) {
	var rate config.Rate
	if len(params) != 1 || rate.UnmarshalText([]byte(params["rate"])) != nil {
		return tenant.Cap{}, errors.New("a cap takes one param, a rate above zero such as 500/s")
	}
	return tenant.Cap{ID: id, Tenant: apiv1.UnescapeKey(target), Rate: float64(rate)}, nil
}

func (t *load) setCaps(active []apiv1.Intervention) {
	var caps []tenant.Cap
	for _, iv := range active {
		if c, err := capOf(iv.ID, iv.Target, iv.Params); err != nil {
			t.Log.Error("a cap is not in force on this node", "id", iv.ID, "error", err)
		} else {
			caps = append(caps, c)
		}
	}
	t.stage.SetCaps(time.Now(), caps)
	t.caps.Store(&caps)
}

// run hears the other nodes, and has the stage divide the caps with them.
func (t *load) run(ctx context.Context) {
	var (
		known   int // how many others there lately were
		knownAt time.Time
	)
	for tick := time.Tick(fleet.Interval); ; {
		now := time.Now()
		peers := t.hear(now)
		uses := make([]tenant.Uses, len(peers))
		for i, r := range peers {
			uses[i] = r.Uses
		}
		switch {
		case t.State.Trouble() != nil:
			uses = make([]tenant.Uses, known) // They are unheard, not gone: take no more than an even share.
		case len(peers) >= known || now.Sub(knownAt) > fleetMemory:
			known, knownAt = len(peers), now
		}
		t.stage.Tick(now, uses)
		t.peers.Store(&peers)
		select {
		case <-tick:
		case <-ctx.Done():
			return
		}
	}
}

func (t *load) hear(now time.Time) (peers []tenant.Report) {
	others, _ := t.exchange.Others(now) // top says if some cannot be read
	for _, other := range others {
		var r tenant.Report
		if json.Unmarshal(other.Tenants, &r) == nil {
			peers = append(peers, r)
		}
	}
	return peers
}

// own is this node's report.
func (t *load) own() tenant.Report {
	if t.stage == nil {
		return tenant.Report{}
	}
	var shards []string
	for _, s := range t.Backend.Topology().Shards {
		shards = append(shards, s.Name())
	}
	return t.stage.Report(time.Now(), shards...)
}

// Published is what the other nodes hear of it.
func (t *load) Published() json.RawMessage {
	if t.stage == nil {
		return nil
	}
	report, _ := json.Marshal(t.own().Head()) // it holds only strings and finite numbers
	return report
}

func (t *load) overFleet() tenant.Report {
	return tenant.Sum(append([]tenant.Report{t.own()}, *t.peers.Load()...)...)
}

// ranking returns the fleet's busiest tenants, and then the idle ones that have a cap.
func (t *load) ranking(sort string, limit int) apiv1.Tenants {
	list := t.overFleet().Rank(*t.caps.Load(), sort)
	list.At, list.Key = time.Now().UTC(), t.cfg.Tenants.Key.String()
	list.Tenants = list.Tenants[:min(limit, len(list.Tenants))]
	homes := t.homes.Latest().Homes
	for i, row := range list.Tenants {
		home, _ := homes.Lookup(apiv1.UnescapeKey(row.Tenant))
		list.Tenants[i].Shell, list.Tenants[i].Store = home.Shell, home.Store
	}
	return list
}

// Busiest returns the few tenants that top shows.
func (t *load) Busiest(sort string) []apiv1.TenantLoad {
	return t.ranking(sort, topTenants).Tenants
}

// Tenants ranks the tenants, and fills the list up from the directory.
func (t *load) Tenants(_ context.Context, sort string, limit int) (apiv1.Tenants, error) {
	view, _ := t.homes.Current() // a damaged directory must not hide the load
	list := t.ranking(sort, limit)
	if len(list.Tenants) == limit {
		return list, nil
	}
	listed := map[string]bool{}
	for _, row := range list.Tenants {
		listed[row.Tenant] = true
	}
	for name, home := range view.Homes.All() {
		if len(list.Tenants) == limit {
			break
		}
		idle := apiv1.TenantLoad{
			Tenant: apiv1.EscapeKey(name), Shell: home.Shell, Store: home.Store, Shards: []apiv1.TenantShard{},
		}
		if !listed[idle.Tenant] {
			list.Tenants = append(list.Tenants, idle)
		}
	}
	return list, nil
}

// collect gives this node's metrics of tenants. No label may hold one's name.
func (t *load) collect(s feature.Scrape) {
	delayed, refused := t.stage.Totals()
	s.Counter("tenant_delayed_total", "Requests that waited under a cap, and then ran.", float64(delayed))
	s.Counter("tenant_refused_total", "Requests that a cap refused.", float64(refused))
	list, largest := t.own().Rank(nil, ""), map[string]float64{}
	for _, row := range list.Tenants {
		for _, part := range row.Shards {
			largest[part.Name] = max(largest[part.Name], part.Share)
		}
	}
	for _, shard := range list.Shards {
		s.Gauge("tenant_largest_share", "The largest part of this node's requests for the shard that one tenant makes.",
			largest[shard.Name], "shard", shard.Name)
	}
}
