package tenants

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/cost"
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
	stage *tenant.Stage // nil if there is nothing to measure
	board *fleet.Board[tenant.Report]
	caps  atomic.Pointer[[]tenant.Cap]

	// The board's listener alone uses these.
	known   int // how many nodes there lately were
	knownAt time.Time
}

type tenantsInput struct {
	Sort  string `query:"sort" enum:"requests,reads,writes,bytes,share,cost" default:"requests"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func newLoad(s *site) (_ *load, err error) {
	t := &load{site: s}
	t.board = fleet.NewBoard(s.State, s.ID, fleet.Reports[tenant.Report]{
		Name: "tenants", Own: t.report, Sum: t.sum, Hear: t.hear,
	})
	t.caps.Store(new([]tenant.Cap))
	s.Interventions.Register(intervention.Kind{Name: apiv1.KindCap, Check: t.checkCap})
	op := web.Op("GET /v1/tenants", "list-tenants", "Rank tenants by their load, over the fleet")
	web.Route(s.Routes, op, func(ctx context.Context, in *tenantsInput) (apiv1.Tenants, error) {
		return t.Tenants(ctx, in.Sort, in.Limit)
	})

	if s.Backend != nil && s.State.Shared() {
		s.Life.Go(t.tellEarlier)
	}
	opts := tenant.Options{Key: s.cfg.Tenants.Key, Wait: s.cfg.Tenants.CapWait, Shell: s.shellOfRequest()}
	if s.Backend == nil || opts.Key.IsZero() && opts.Shell == nil {
		return t, nil
	}
	t.stage, err = tenant.New(opts)
	if err != nil {
		return nil, err
	}
	s.Interventions.Follow(t.setCaps, apiv1.KindCap)
	s.Metrics.Add(t.collect)
	s.Life.Go(t.board.Run)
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

// report takes stock, and returns what the other nodes hear of it.
func (t *load) report() (tenant.Report, bool) {
	t.stage.Tick(time.Now())
	return t.own().Head(), true
}

// sum adds up the nodes' load, and divides the caps among them.
func (t *load) sum(reports []tenant.Report) tenant.Report {
	uses := t.earlierUses()
	for _, r := range reports {
		uses = append(uses, r.Uses)
	}
	sum := tenant.Sum(reports...).Head()
	sum.Division = tenant.Divide(*t.caps.Load(), uses)
	return sum
}

// hear gives this node its part of each cap.
func (t *load) hear(v fleet.View[tenant.Report]) {
	now, nodes := time.Now(), v.Sum.Division.Nodes
	if nodes >= t.known || nodes > 0 && now.Sub(t.knownAt) > fleetMemory {
		t.known, t.knownAt = nodes, now
	}
	switch {
	case v.Own != nil:
		t.stage.Share(now, v.Sum.Division, v.Own.Uses)
	case nodes > 0: // This node is yet to be counted.
		t.stage.Share(now, tenant.Division{Nodes: nodes + 1}, nil)
	default: // The others are unheard, not gone: take no more than an even share.
		t.stage.Share(now, tenant.Division{Nodes: t.known}, nil)
	}
}

// own is this node's report.
func (t *load) own() tenant.Report {
	if t.stage == nil {
		return tenant.Report{}
	}
	return t.stage.Report(time.Now(), t.Backend.Topology().Names()...)
}

// overFleet returns the fleet's load, with the reason if it is only a part of that.
func (t *load) overFleet() (_ tenant.Report, partial string) {
	v := t.board.View()
	return v.Figures(t.own), fleet.Note(v.Partial)
}

// ranking returns the fleet's busiest tenants, and then the idle ones that have a cap.
func (t *load) ranking(sort string, limit int) apiv1.Tenants {
	report, partial := t.overFleet()
	list := report.Rank(*t.caps.Load(), sort)
	weigh(&list, t.Costs(), sort)
	list.At, list.Key, list.Partial = time.Now().UTC(), t.cfg.Tenants.Key.String(), partial
	list.Tenants = apiv1.FirstTenants(list.Tenants, limit)
	homes := t.Directory.Latest().Homes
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
func (t *load) Tenants(ctx context.Context, sort string, limit int) (apiv1.Tenants, error) {
	view, _ := t.Directory.Current() // a damaged directory must not hide the load
	list := t.ranking(sort, limit)
	list.Partial = cmp.Or(list.Partial, t.Roster.Partial(ctx))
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

// weigh adds costs to a ranking, and the tenants that are costly although too quiet to be in it.
func weigh(list *apiv1.Tenants, r cost.Report, by string) {
	for _, u := range r.Tenants {
		i := slices.IndexFunc(list.Tenants, func(t apiv1.TenantLoad) bool { return t.Tenant == u.Name })
		if i < 0 {
			i = len(list.Tenants)
			all := cost.Total(r.Tenants, u.Name, "")
			list.Tenants = append(list.Tenants, apiv1.TenantLoad{Tenant: u.Name, Load: apiv1.LoadOf(all.Load)})
		}
		row := &list.Tenants[i]
		if !slices.ContainsFunc(row.Shards, func(s apiv1.TenantShard) bool { return s.Name == u.Shard }) {
			row.Shards = append(row.Shards, apiv1.TenantShard{Name: u.Shard, Load: apiv1.LoadOf(u.Load)})
		}
	}
	cost.Weigh(&list.Total, cost.Total(r.Shards, "", ""))
	for i, shard := range list.Shards {
		cost.Weigh(&list.Shards[i].Load, cost.Total(r.Shards, "", shard.Name))
	}
	for i, row := range list.Tenants {
		cost.Weigh(&list.Tenants[i].Load, cost.Total(r.Tenants, row.Tenant, ""))
		for i, part := range row.Shards {
			cost.Weigh(&row.Shards[i].Load, cost.Total(r.Tenants, row.Tenant, part.Name))
		}
	}
	if by == "cost" {
		slices.SortStableFunc(list.Tenants, func(a, b apiv1.TenantLoad) int { return cmp.Compare(b.Cost, a.Cost) })
	}
}
