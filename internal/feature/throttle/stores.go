package throttle

import (
	"cmp"
	"maps"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/freno"
	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/internal/throttler/pace"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// reload maps the configuration onto the throttler's options.
func (f *Feature) reload(cfg *config.Config) (apply func(), err error) {
	stores := make(map[string]throttler.StoreOptions)
	if cfg.FrenoFile != nil {
		parsed, err := freno.ParseConfig(cfg.FrenoFile, os.LookupEnv)
		if err != nil {
			return nil, err
		}
		stores = parsed.Stores
	}
	for name, s := range cfg.Stores {
		stores[name] = storeOptions(s)
	}
	return f.Configure(stores)
}

func storeOptions(s config.Store) throttler.StoreOptions {
	o := throttler.StoreOptions{
		Type: s.StoreType(), OnOff: !s.Pacing, Timeout: s.Timeout,
		Groups: make(map[string]throttler.Group), Apps: make(map[string]throttler.App),
		Ignore: throttler.Ignore{
			Hosts: s.Ignore.Hosts, Unreachable: s.Ignore.Unreachable, Count: s.Ignore.Count, Above: s.Ignore.Above,
		},
	}
	o.Primary = s.Primary.WithScheme(o.Type)
	if c := s.Ignore.HTTPCheck; c != nil {
		o.Ignore.HTTPCheck = inventory.HTTPCheck(*c)
	}

	for name, g := range s.AllGroups() {
		o.Groups[name] = groupOptions(g, o.Type, o.Primary)
		lag := throttler.Signal{Name: config.LagSignal(name), Group: name, Max: g.MaxLag.Seconds()}
		if h := s.Heartbeat; h != nil {
			lag.Measure = throttler.Heartbeat
			lag.Heartbeat = probe.Heartbeat{Table: h.Table, UTC: h.UTC, ServerIDs: h.ServerIDs}
		}
		o.Signals = append(o.Signals, lag)
	}
	slices.SortFunc(o.Signals, func(a, b throttler.Signal) int { return cmp.Compare(a.Name, b.Name) })
	for _, name := range slices.Sorted(maps.Keys(s.Signals)) {
		o.Signals = append(o.Signals, signalOptions(name, s.Signals[name]))
	}

	priorities := map[string]pace.Priority{"low": pace.Low, "normal": pace.Normal, "high": pace.High}
	for name, app := range s.Apps {
		o.Apps[name] = throttler.App{Priority: priorities[app.Priority], Signals: app.Signals, Group: app.Group}
	}
	return o
}

func signalOptions(name string, s config.Signal) throttler.Signal {
	signal := throttler.Signal{
		Name: name, Measure: throttler.Query, Group: s.On, Max: s.Max, Interval: s.Interval,
		Query: s.Query, QueryIsLag: s.IsLag, Prometheus: s.Prometheus.WithScheme("http"),
	}
	switch {
	case s.Measure == "running":
		signal.Measure = throttler.Running
	case s.Measure == "undo_backlog":
		signal.Query = probe.UndoBacklog
	case signal.Prometheus != nil:
		signal.Measure = throttler.Prometheus
	}
	return signal
}

func groupOptions(g config.Group, storeType string, primary *url.URL) throttler.Group {
	o := throttler.Group{MinReplicas: g.MinReplicas}
	for _, replica := range g.Replicas {
		u := replica.WithScheme(storeType)
		if replica.Scheme() == "" && u.User == nil && primary != nil {
			// A bare host signs in as the primary does.
			*u, u.Host = *primary, replica.Parsed().Host
		}
		o.Replicas = append(o.Replicas, u)
	}
	d := g.Discover
	if d == nil {
		return o
	}

	o.Login, o.Discover.Port = cmp.Or(d.Login.WithScheme(storeType), primary), d.Port
	var urls []*url.URL
	for _, u := range d.URLs {
		urls = append(urls, u.WithScheme("http"))
	}
	switch d.From {
	case "haproxy":
		port, _ := strconv.Atoi((&url.URL{Host: probe.Addr(storeType, o.Login)}).Port())
		o.Discover.HAProxy = &inventory.HAProxy{URLs: urls, Pool: d.Pool, DefaultPort: port}
	case "proxysql":
		o.Discover.ProxySQL = &inventory.ProxySQL{URLs: urls, Hostgroup: d.Hostgroup, Settle: 10 * time.Second}
	case "vitess":
		o.Discover.Vitess = &inventory.Vitess{URL: urls[0], Keyspace: d.Keyspace, Shard: d.Shard, Cells: d.Cells}
	default:
		o.Discover.Primary = &inventory.Primary{ForgetAfter: d.ForgetAfter}
	}
	return o
}
