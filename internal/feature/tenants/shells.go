package tenants

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/directory"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/shell"
	"github.com/heatsink/heatsink/internal/web"
)

// shells shows shells' load and publishes the tenant-to-shell map.
type shells struct {
	*site
	load *load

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

func newShells(site *site, l *load) *shells {
	s := &shells{site: site, load: l, failures: map[string]error{}}
	targets := s.mapTargets()
	for name, update := range targets {
		s.Life.Go(func(ctx context.Context) { s.publish(ctx, name, update) })
	}
	if len(s.cfg.Shells)+len(targets) > 0 {
		s.Metrics.Add(s.collect)
	}

	op := web.Op("GET /v1/shells", "list-shells", "Show each shell's load against its capacity, with suggestions")
	web.Route(s.Routes, op, s.list)

	op = web.Op("GET /v1/shells/map", "get-shell-map", "Get each tenant's shell, as an HAProxy map file")
	huma.Register(s.Routes.API, op, func(context.Context, *web.None) (*textOutput, error) {
		view, err := s.Directory.Current()
		if err != nil {
			return nil, web.Problem(err)
		}
		lines, _ := s.digest(view)
		return &textOutput{"text/plain; charset=utf-8", lines.Text()}, nil
	})
	return s
}

// A mapTarget puts the tenant-to-shell map where HAProxy reads it.
type mapTarget func(context.Context, shell.Map) error

func (s *shells) mapTargets() map[string]mapTarget {
	cfg, targets := s.cfg.HAProxy, map[string]mapTarget{}
	if cfg == nil {
		return nil
	}
	if cfg.File != "" {
		targets[cfg.File] = func(_ context.Context, m shell.Map) error { return m.WriteFile(cfg.File) }
	}
	for _, socket := range cfg.Sockets {
		targets[socket] = func(ctx context.Context, m shell.Map) error {
			confirm := func(ctx context.Context) error { return s.confirm(ctx, m) }
			changed, err := shell.HAProxy{Socket: socket, Map: cfg.MapName(), Confirm: confirm}.Update(ctx, m)
			if errors.Is(err, errOldMap) {
				return nil // The new one follows at once.
			}
			if changed {
				s.Log.Info("HAProxy's map replaced", "socket", socket, "tenants", len(m))
			}
			return err
		}
	}
	return targets
}

var errOldMap = errors.New("the directory has changed")

// confirm makes sure that m is the fleet's map, and not only this node's.
func (s *shells) confirm(ctx context.Context, m shell.Map) error {
	if err := s.State.Sync(ctx); err != nil {
		return err
	}
	view, err := s.Directory.Current()
	if err != nil {
		return err
	}
	if lines, _ := s.digest(view); !slices.Equal(lines, m) {
		return errOldMap
	}
	return nil
}

func (s *shells) list(context.Context, *web.None) (apiv1.Shells, error) {
	view, err := s.Directory.Current()
	return s.advise(view), err
}

// shellOfRequest returns what finds the shell that a request counts towards: its
// tenant's, or else its shard's. It is nil if no request can have one.
func (s *site) shellOfRequest() func(tenant []byte, shard string) string {
	owners := map[string]string{}
	for name, cfg := range s.cfg.Shells {
		for _, shard := range cfg.Shards {
			owners[shard] = name
		}
	}
	if len(s.cfg.Shells) == 0 || len(owners) == 0 && s.cfg.Tenants.Key.IsZero() {
		return nil
	}
	return func(tenant []byte, shard string) string {
		if home, _ := s.Directory.Latest().Homes.Lookup(string(tenant)); home.Shell != "" {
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
	configured := s.cfg.Shells
	report, partial := s.load.overFleet()
	_, members := s.digest(view)
	onShard := map[string]float64{}
	for _, shard := range report.Tenants.Shards {
		onShard[shard.Name] = shard.Requests()
	}
	byLoad := func(a, b string) int { return cmp.Compare(onShard[a], onShard[b]) }
	var all []shell.Shell
	for _, name := range slices.Sorted(maps.Keys(configured)) {
		cfg := configured[name]
		total, busiest := report.InShell(name)
		for tenant := range busiest {
			busiest[tenant] *= 60
		}
		one := shell.Shell{Buffer: cfg.IsBuffer(), Busiest: busiest, Shell: apiv1.Shell{
			Name: name, Shards: cfg.Shards, Jobs: s.hasJobs(name), Tenants: members[name],
			Load: total * 60, Capacity: cfg.PerMinute(),
		}}
		if len(cfg.Shards) > 0 {
			one.QuietestShard = slices.MinFunc(cfg.Shards, byLoad)
		}
		all = append(all, one)
	}

	advice := shell.Advise(all)
	if partial != "" {
		advice.Notices = append(advice.Notices, partial)
	}
	for _, name := range slices.Sorted(maps.Keys(members)) {
		if _, known := configured[name]; !known && name != "" {
			advice.Notices = append(advice.Notices,
				"the directory has tenants in shell "+name+", which this node's configuration lacks")
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, target := range slices.Sorted(maps.Keys(s.failures)) {
		if err := s.failures[target]; err != nil {
			advice.Notices = append(advice.Notices,
				"HAProxy's map at "+target+" may be out of date: "+err.Error())
		}
	}
	return advice
}

// publish keeps one target up to date. It looks again even without a change, since HAProxy may have restarted.
func (s *shells) publish(ctx context.Context, target string, update mapTarget) {
	for {
		view := s.Directory.Latest()
		lines, _ := s.digest(view)
		start := time.Now()
		// A node on its last known state would undo the work of those that are current.
		err := s.State.Trouble()
		if err == nil && view.Version != "" {
			err = update(ctx, lines)
		}
		if ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		if err != nil && s.failures[target] == nil {
			s.Log.Warn("cannot update HAProxy's map, and will try again", "target", target, "error", err)
		}
		s.failures[target] = err
		s.mu.Unlock()
		rest := min(max(time.Second, 20*time.Since(start)), 30*time.Second) // a large map is costly to compare
		if clock.SleepOr(ctx, rest, view.Replaced) != nil {
			return
		}
	}
}

func (s *shells) collect(out feature.Scrape) {
	report, _ := s.load.overFleet()
	for name, cfg := range s.cfg.Shells {
		total, _ := report.InShell(name)
		out.Gauge("shell_requests_per_minute", "The shell's load over the fleet, at the pace of the last ten seconds.",
			total*60, "shell", name)
		out.Gauge("shell_capacity_per_minute", "The load that makes the shell full.", cfg.PerMinute(), "shell", name)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for target, err := range s.failures {
		out.Flag("haproxy_map_ok", "1 if the last update of the tenant-to-shell map succeeded.",
			err == nil, "target", target)
	}
}
