package config

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func (c *Config) checkStoreNames(p *problems) {
	for name := range c.Stores {
		p.checkName(join("stores", name), name)
		if slices.Contains(c.FrenoStores, name) {
			p.add(join("stores", name), "is also a cluster in Freno's configuration")
		}
	}
}

// Freno says how Freno's routes are served.
type Freno struct {
	// OpenAdmin lets them all be used without the token.
	OpenAdmin bool `yaml:"open_admin"`
}

// Store is a database that the throttler watches.
type Store struct {
	Type    string `yaml:"type"`
	Primary URL    `yaml:"primary"`
	// The store's own replicas are its group called "replicas".
	Group     `yaml:",inline"`
	Groups    map[string]Group  `yaml:"groups"`
	Heartbeat *Heartbeat        `yaml:"heartbeat"`
	Signals   map[string]Signal `yaml:"signals"`
	Apps      map[string]App    `yaml:"apps"`
	Ignore    Ignore            `yaml:"ignore"`
	Pacing    bool              `yaml:"pacing"`
	Timeout   time.Duration     `yaml:"timeout"`
}

// MainGroup names the replicas that are listed in a store itself.
const MainGroup = "replicas"

func (s *Store) setDefaults() { s.Pacing, s.Timeout = true, time.Second }

// storeTypes maps the schemes of URLs to types of store.
var storeTypes = map[string]string{
	"mysql": "mysql", "mariadb": "mysql", "postgres": "postgres", "postgresql": "postgres",
	"redis": "redis", "rediss": "redis",
}

// StoreType returns the type, which a URL's scheme may give.
func (s *Store) StoreType() string {
	if s.Type != "" {
		return cmp.Or(storeTypes[s.Type], s.Type)
	}
	urls := s.urls()
	for _, key := range slices.Sorted(maps.Keys(urls)) {
		if t := storeTypes[urls[key].Scheme()]; t != "" {
			return t
		}
	}
	return ""
}

// urls returns the store's database URLs by key.
func (s *Store) urls() map[string]URL {
	urls := map[string]URL{"primary": s.Primary}
	for name, g := range s.AllGroups() {
		for i, u := range g.Replicas {
			urls[item(join(groupKey(name), "replicas"), i)] = u
		}
		if g.Discover != nil {
			urls[join(groupKey(name), "discover.login")] = g.Discover.Login
		}
	}
	maps.DeleteFunc(urls, func(_ string, u URL) bool { return u.IsZero() })
	return urls
}

func groupKey(name string) string {
	if name == MainGroup {
		return ""
	}
	return join("groups", name)
}

// AllGroups returns the groups that have replicas, the store's own among them. A
// store with a primary and nothing to watch asks that primary for its replicas.
func (s *Store) AllGroups() map[string]Group {
	groups := make(map[string]Group)
	own := s.Group
	wantsLag := len(s.Signals) == 0 || own.MaxLag > 0 || s.Heartbeat != nil
	if own.empty() && !s.Primary.IsZero() && len(s.Groups) == 0 && wantsLag {
		own.Discover = new(Discover)
		own.Discover.setDefaults()
	}
	own.MaxLag = cmp.Or(own.MaxLag, time.Second)
	for name, g := range s.Groups {
		g.MaxLag = cmp.Or(g.MaxLag, own.MaxLag)
		groups[name] = g
	}
	if !own.empty() {
		groups[MainGroup] = own
	}
	return groups
}

// LagSignal returns the name of the signal that is a group's lag.
func LagSignal(group string) string {
	if group == MainGroup {
		return "lag"
	}
	return "lag." + group
}

func (s *Store) check(p *problems) {
	// A value that did not parse leaves a gap, about which there is no more to say.
	for key := range p.faulty {
		if strings.HasPrefix(key, p.section+".") {
			return
		}
	}
	storeType, groups := s.StoreType(), s.AllGroups()
	p.oneOf("type", storeType, "mysql", "postgres", "redis")
	p.positive("timeout", s.Timeout)
	for key, u := range s.urls() {
		if u.Scheme() != "" && storeTypes[u.Scheme()] != storeType && !p.failed("type") {
			p.add(key, "must start with %s://, as the store's type is %[1]s", storeType)
		}
	}
	if len(groups)+len(s.Signals) == 0 {
		p.add("", "has nothing to watch: give it a primary, replicas or signals")
	}
	if s.Heartbeat != nil && storeType == "redis" {
		p.add("heartbeat", "needs an SQL store")
	}

	for name, g := range s.Groups {
		p.checkName(join("groups", name), name)
		if name == MainGroup || name == onPrimary {
			p.add(join("groups", name), "that name is taken")
		} else if g.empty() {
			p.add(join("groups", name), "needs replicas or discover")
		}
	}
	signals := slices.Collect(maps.Keys(s.Signals))
	for name, g := range groups {
		signals = append(signals, LagSignal(name))
		switch key := join(groupKey(name), "discover"); {
		case g.Discover == nil || !s.Primary.IsZero():
		case g.Discover.From == "primary":
			p.add(key, "needs the store's primary")
		case g.Discover.Login.IsZero():
			p.add(key, "needs login, a URL with the user and password for the replicas, as the store has no primary")
		}
	}
	slices.Sort(signals)
	for name, signal := range s.Signals {
		signal.checkIn(s, name, &problems{p.findings, join(p.section, join("signals", name))})
	}
	for name, app := range s.Apps {
		key := join("apps", name)
		if err := apiv1.CheckAppName(name); err != nil {
			p.add(key, "%v", err)
		}
		if _, ok := groups[app.Group]; app.Group != "" && !ok {
			p.add(key+".group", "the store has no such group")
		}
		for i, signal := range app.Signals {
			if !slices.Contains(signals, signal) {
				p.add(item(key+".signals", i), "the store has no such signal; it has %s", strings.Join(signals, ", "))
			}
		}
	}
}

// App says how one app's checks are judged.
type App struct {
	Priority string   `yaml:"priority"`
	Signals  []string `yaml:"signals"`
	Group    string   `yaml:"group"`
}

func (a *App) setDefaults() { a.Priority = "normal" }

func (a *App) check(p *problems) {
	p.oneOf("priority", a.Priority, "low", "normal", "high")
	if a.Group != "" && len(a.Signals) > 0 {
		p.add("", "takes signals or a group, not both")
	}
}
