package server

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/shell"
)

// shells is the feature that shows shells' load and publishes the tenant-to-shell map.
type shells struct {
	node    *node
	targets map[string]func(context.Context, shell.Map) error // of the map, by name

	mu       sync.Mutex
	failures map[string]error // by target
	// lines and members are worked out once for each view.
	view    *directory.View
	lines   shell.Map
	members map[string]int
}

type textOutput struct {
	Type string `header:"Content-Type"`
	Body []byte
}

func newShells(_ context.Context, n *node) (feature, error) {
	s := &shells{node: n, targets: map[string]func(context.Context, shell.Map) error{}, failures: map[string]error{}}
	if cfg := n.cfg.HAProxy; cfg != nil {
		if cfg.File != "" {
			s.targets[cfg.File] = func(_ context.Context, m shell.Map) error { return m.WriteFile(cfg.File) }
		}
		for _, socket := range cfg.Sockets {
			s.targets[socket] = func(ctx context.Context, m shell.Map) error {
				changed, err := shell.HAProxy{Socket: socket, Map: cfg.MapName()}.Update(ctx, m)
				if changed {
					n.log.Info("HAProxy's map replaced", "socket", socket, "tenants", len(m))
				}
				return err
			}
		}
	}
	huma.Register(n.api, huma.Operation{
		OperationID: "list-shells", Method: http.MethodGet, Path: "/v1/shells",
		Summary: "Show each shell's load against its capacity, with suggestions",
	}, func(context.Context, *struct{}) (*body[apiv1.Shells], error) {
		view, err := n.homes.Current()
		return &body[apiv1.Shells]{s.advise(view)}, problem(err)
	})
	huma.Register(n.api, huma.Operation{
		OperationID: "get-shell-map", Method: http.MethodGet, Path: "/v1/shells/map",
		Summary: "Get each tenant's shell, as an HAProxy map file",
	}, func(context.Context, *struct{}) (*textOutput, error) {
		view, err := n.homes.Current()
		lines, _ := s.digest(view)
		return &textOutput{"text/plain; charset=utf-8", lines.Text()}, problem(err)
	})
	if len(n.cfg.Shells)+len(s.targets) > 0 {
		n.metrics.MustRegister(collectFunc(s.collect))
	}
	return feature{run: s.run}, nil
}

// shellOfRequest returns what finds the shell that a request counts towards: its
// tenant's, or else its shard's. It is nil if no request can have one.
func shellOfRequest(n *node) func(tenant []byte, shard string) string {
	owners := map[string]string{}
	for name, s := range n.cfg.Shells {
		for _, shard := range s.Shards {
			owners[shard] = name
		}
	}
	if len(n.cfg.Shells) == 0 || len(owners) == 0 && n.cfg.Tenants.Key.IsZero() {
		return nil
	}
	return func(tenant []byte, shard string) string {
		if home, _ := n.homes.Latest().Homes.Lookup(string(tenant)); home.Shell != "" {
			return home.Shell
		}
		return owners[shard]
	}
}

func (s *shells) digest(view *directory.View) (lines shell.Map, members map[string]int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.view != view {
		s.view, s.lines, s.members = view, shell.NewMap(view.Homes), map[string]int{}
		for _, home := range view.Homes.All() {
			s.members[home.Shell]++
		}
	}
	return s.lines, s.members
}

func (s *shells) advise(view *directory.View) apiv1.Shells {
	configured, report := s.node.cfg.Shells, s.node.tenantLoad.overFleet()
	_, members := s.digest(view)
	onShard := map[string]float64{}
	for _, shard := range report.Tenants.Shards {
		onShard[shard.Name] = shard.Requests()
	}
	var all []shell.Shell
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		cfg := configured[name]
		total, busiest := report.InShell(name)
		for tenant := range busiest {
			busiest[tenant] *= 60
		}
		one := shell.Shell{Buffer: cfg.IsBuffer(), Busiest: busiest, Shell: apiv1.Shell{
			Name: name, Shards: cfg.Shards, Jobs: !cfg.Redis.IsZero(), Tenants: members[name], Load: total * 60, Capacity: cfg.PerMinute(),
		}}
		if len(cfg.Shards) > 0 {
			one.QuietestShard = slices.MinFunc(cfg.Shards, func(a, b string) int { return cmp.Compare(onShard[a], onShard[b]) })
		}
		all = append(all, one)
	}

	advice := shell.Advise(all)
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if _, known := configured[name]; !known && name != "" {
			advice.Notices = append(advice.Notices, "the directory has tenants in shell "+name+", which this node's configuration lacks")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range slices.Sorted(maps.Keys(s.failures)) {
		if err := s.failures[target]; err != nil {
			advice.Notices = append(advice.Notices, "HAProxy's map at "+target+" may be out of date: "+err.Error())
		}
	}
	return advice
}

func (s *shells) run(ctx context.Context) error {
	var publishers sync.WaitGroup
	for target := range s.targets {
		publishers.Go(func() { s.publish(ctx, target) })
	}
	publishers.Wait()
	return nil
}

// publish keeps one target up to date. It looks again even without a change, since HAProxy may have restarted.
func (s *shells) publish(ctx context.Context, target string) {
	for {
		view := s.node.homes.Latest()
		lines, _ := s.digest(view)
		start := time.Now()
		// A node on its last known state would undo the work of those that are current.
		err := s.node.state.Trouble()
		if err == nil && view.Version != "" {
			err = s.targets[target](ctx, lines)
		}
		if ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		if err != nil && s.failures[target] == nil {
			s.node.log.Warn("cannot update HAProxy's map, and will try again", "target", target, "error", err)
		}
		s.failures[target] = err
		s.mu.Unlock()
		select {
		case <-view.Replaced:
		case <-time.After(min(max(time.Second, 20*time.Since(start)), 30*time.Second)): // a large map is costly to compare
		case <-ctx.Done():
			return
		}
	}
}

func (s *shells) collect(out *samples) {
	report := s.node.tenantLoad.overFleet()
	for name, cfg := range s.node.cfg.Shells {
		total, _ := report.InShell(name)
		out.gauge("heatsink_shell_requests_per_minute", "The shell's load over the fleet, at the pace of the last ten seconds.", total*60, "shell", name)
		out.gauge("heatsink_shell_capacity_per_minute", "The load that makes the shell full.", cfg.PerMinute(), "shell", name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for target, err := range s.failures {
		out.gauge("heatsink_haproxy_map_ok", "1 if the last update of the tenant-to-shell map succeeded.", oneIf(err == nil), "target", target)
	}
}
