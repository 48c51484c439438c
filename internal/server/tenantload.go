package server

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/tenant"
)

const (
	// topTenants is how many tenants top shows.
	topTenants = 10
	// fleetMemory is longer than a node takes to find that it has lost etcd.
	fleetMemory = 30 * time.Second
)

// tenantLoad is the feature that measures and caps tenants.
type tenantLoad struct {
	node     *node
	stage    *tenant.Stage // nil if there is nothing to measure
	exchange *fleet.Exchange
	caps     atomic.Pointer[[]tenant.Cap]
	peers    atomic.Pointer[[]tenant.Report]
}

type tenantsInput struct {
	Sort  string `query:"sort" enum:"requests,reads,writes,bytes,share" default:"requests"`
	Limit int    `query:"limit" minimum:"1" maximum:"1000" default:"100"`
}

func newTenantLoad(_ context.Context, n *node) (_ feature, err error) {
	t := &tenantLoad{node: n, exchange: fleet.NewExchange(n.state, n.id)}
	n.tenantLoad = t
	t.caps.Store(new([]tenant.Cap))
	t.peers.Store(new([]tenant.Report))
	n.interventions.Register(intervention.Kind{Name: apiv1.KindCap, Check: t.checkCap})
	huma.Register(n.api, huma.Operation{
		OperationID: "list-tenants", Method: http.MethodGet, Path: "/v1/tenants",
		Summary: "Rank tenants by their load, over the fleet",
	}, func(_ context.Context, in *tenantsInput) (*body[apiv1.Tenants], error) {
		return &body[apiv1.Tenants]{t.list(in.Sort, in.Limit)}, nil
	})

	opts := tenant.Options{Key: n.cfg.Tenants.Key, Wait: n.cfg.Tenants.CapWait, Shell: shellOfRequest(n)}
	if n.backend == nil || opts.Key.IsZero() && opts.Shell == nil {
		return feature{}, nil
	}
	if t.stage, err = tenant.New(opts); err != nil {
		return feature{}, err
	}
	n.stages = slices.Insert(n.stages, 0, call.Stage(t.stage))
	n.interventions.Follow(t.setCaps, apiv1.KindCap)
	n.metrics.MustRegister(collectFunc(t.collect))
	return feature{run: t.run}, nil
}

func (t *tenantLoad) checkCap(req *apiv1.InterventionRequest) error {
	if t.node.backend == nil {
		return errors.New("a cap limits requests through the Redis proxy, and this node runs none")
	}
	c, err := capOf("", req.Target, req.Params)
	if err != nil {
		return err
	}
	req.Target = apiv1.EscapeKey(c.Tenant)
	return t.node.cfg.Tenants.Key.Check(c.Tenant)
}

func capOf(id, target string, params map[string]string) (tenant.Cap, error) {
	var rate config.Rate
	if len(params) != 1 || rate.UnmarshalText([]byte(params["rate"])) != nil {
		return tenant.Cap{}, errors.New("a cap takes one param, a rate above zero such as 500/s")
	}
	return tenant.Cap{ID: id, Tenant: apiv1.UnescapeKey(target), Rate: float64(rate)}, nil
}

func (t *tenantLoad) setCaps(active []apiv1.Intervention) {
	var caps []tenant.Cap
	for _, iv := range active {
		if c, err := capOf(iv.ID, iv.Target, iv.Params); err != nil {
			t.node.log.Error("a cap is not in force on this node", "id", iv.ID, "error", err)
		} else {
			caps = append(caps, c)
		}
	}
	t.stage.SetCaps(time.Now(), caps)
	t.caps.Store(&caps)
}

// run hears the other nodes, and has the stage divide the caps with them.
func (t *tenantLoad) run(ctx context.Context) error {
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
		case t.node.state.Trouble() != nil:
			uses = make([]tenant.Uses, known) // They are unheard, not gone: take no more than an even share.
		case len(peers) >= known || now.Sub(knownAt) > fleetMemory:
			known, knownAt = len(peers), now
		}
		t.stage.Tick(now, uses)
		t.peers.Store(&peers)
		select {
		case <-tick:
		case <-ctx.Done():
			return nil
		}
	}
}

func (t *tenantLoad) hear(now time.Time) (peers []tenant.Report) {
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
func (t *tenantLoad) own() tenant.Report {
	if t.stage == nil {
		return tenant.Report{}
	}
	var shards []string
	for _, s := range t.node.backend.Topology().Shards {
		shards = append(shards, s.Name())
	}
	return t.stage.Report(time.Now(), shards...)
}

// published is what the other nodes hear of it.
func (t *tenantLoad) published() json.RawMessage {
	if t.stage == nil {
		return nil
	}
	report, _ := json.Marshal(t.own().Head()) // it holds only strings and finite numbers
	return report
}

func (t *tenantLoad) overFleet() tenant.Report {
	return tenant.Sum(append([]tenant.Report{t.own()}, *t.peers.Load()...)...)
}

// ranking returns the fleet's busiest tenants, and then the idle ones that have a cap.
func (t *tenantLoad) ranking(sort string, limit int) apiv1.Tenants {
	list := t.overFleet().Rank(*t.caps.Load(), sort)
	list.At, list.Key, list.Tenants = time.Now().UTC(), t.node.cfg.Tenants.Key.String(), list.Tenants[:min(limit, len(list.Tenants))]
	homes := t.node.homes.Latest().Homes
	for i, row := range list.Tenants {
		home, _ := homes.Lookup(apiv1.UnescapeKey(row.Tenant))
		list.Tenants[i].Shell, list.Tenants[i].Store = home.Shell, home.Store
	}
	return list
}

func (t *tenantLoad) busiest(sort string) []apiv1.TenantLoad {
	return t.ranking(sort, topTenants).Tenants
}

// list fills the ranking up from the directory.
func (t *tenantLoad) list(sort string, limit int) apiv1.Tenants {
	view, _ := t.node.homes.Current() // a damaged directory must not hide the load
	list := t.ranking(sort, limit)
	if len(list.Tenants) == limit {
		return list
	}
	listed := map[string]bool{}
	for _, row := range list.Tenants {
		listed[row.Tenant] = true
	}
	for name, home := range view.Homes.All() {
		if len(list.Tenants) == limit {
			break
		}
		if name = apiv1.EscapeKey(name); !listed[name] {
			list.Tenants = append(list.Tenants, apiv1.TenantLoad{Tenant: name, Shell: home.Shell, Store: home.Store, Shards: []apiv1.TenantShard{}})
		}
	}
	return list
}

// collect gives this node's metrics of tenants. No label may hold one's name.
func (t *tenantLoad) collect(s *samples) {
	delayed, refused := t.stage.Totals()
	s.counter("heatsink_tenant_delayed_total", "Requests that waited under a cap, and then ran.", float64(delayed))
	s.counter("heatsink_tenant_refused_total", "Requests that a cap refused.", float64(refused))
	list, largest := t.own().Rank(nil, ""), map[string]float64{}
	for _, row := range list.Tenants {
		for _, part := range row.Shards {
			largest[part.Name] = max(largest[part.Name], part.Share)
		}
	}
	for _, shard := range list.Shards {
		s.gauge("heatsink_tenant_largest_share", "The largest part of this node's requests for the shard that one tenant makes.", largest[shard.Name], "shard", shard.Name)
	}
}
