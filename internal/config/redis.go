package config

import (
	"cmp"
	"maps"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/twemproxy"
)

// Redis says what the proxy stands in front of. Exactly one of Shards, Cluster and Sentinel is set.
type Redis struct {
	Shards map[string]URL `yaml:"shards" reload:"live"`
	// Dedicated shards get no slots, only the tenants that are moved there.
	Dedicated map[string]URL `yaml:"dedicated" reload:"live"`
	// ForeignKeys are kept on the shards by other programs, so they may be on any.
	ForeignKeys []Pattern `yaml:"foreign_keys"`
	Cluster     []URL     `yaml:"cluster"`
	Sentinel    *Sentinel `yaml:"sentinel"`
	// Database is the one that clients start in.
	Database int `yaml:"database"`
	// Ring is that of --twemproxy-config.
	Ring *twemproxy.Ring
	// PoolDatabase is that pool's redis_db, unless the file gives Database. twemproxy does not always use it.
	PoolDatabase int
	// Timeout is 0 for none.
	Timeout time.Duration `yaml:"timeout"`
}

// UseShards puts standalone shards in place of whatever backend the file gave.
func (c *Config) UseShards(shards map[string]URL) {
	if c.Redis == nil {
		c.Redis = &Redis{}
	}
	c.Redis.Shards, c.Redis.Cluster, c.Redis.Sentinel = shards, nil, nil
}

// Standalone returns the shards and the dedicated shards.
func (r *Redis) Standalone() map[string]URL {
	all := map[string]URL{}
	maps.Copy(all, r.Dedicated)
	maps.Copy(all, r.Shards)
	return all
}

func (r *Redis) usesTLS() bool {
	urls := slices.AppendSeq(slices.Clone(r.Cluster), maps.Values(r.Standalone()))
	if r.Sentinel != nil {
		return r.Sentinel.PrimaryTLS() || slices.ContainsFunc(r.Sentinel.Addrs, isRediss)
	}
	return slices.ContainsFunc(urls, isRediss)
}

// redisAddr returns the host and port of a Redis URL, in one spelling, or the path of its socket.
func redisAddr(u URL) string {
	parsed := u.Parsed()
	if isSocket(u) {
		return parsed.Path
	}
	return net.JoinHostPort(strings.ToLower(parsed.Hostname()), cmp.Or(parsed.Port(), "6379"))
}

func isSocket(u URL) bool { return u.Scheme() == "unix" && u.Parsed().Host == "" }

func isRediss(u URL) bool { return u.Scheme() == "rediss" }

func (r *Redis) check(p *problems) {
	kinds := map[string]bool{"shards": len(r.Shards) > 0, "cluster": len(r.Cluster) > 0, "sentinel": r.Sentinel != nil}
	maps.DeleteFunc(kinds, func(kind string, set bool) bool { return !set && !p.failed(kind) })
	given := slices.Sorted(maps.Keys(kinds))
	if len(given) == 0 {
		p.add("", "needs one of shards, cluster and sentinel")
	} else if len(given) > 1 {
		p.add("", "has %s; keep one", strings.Join(given, " and "))
	}

	if len(r.Dedicated) > 0 && len(given) == 1 && given[0] != "shards" {
		p.add("dedicated", "goes only with shards: keys do not move under %s", given[0])
	}

	if r.Database < 0 || r.Database > 0 && len(r.Cluster) > 0 {
		p.add("database", "must be 0 or more, and 0 on a cluster")
	}

	owners, all := map[string]string{}, r.Standalone()
	for _, name := range slices.Sorted(maps.Keys(all)) {
		key, u := join("shards", name), all[name]
		if _, dedicated := r.Dedicated[name]; dedicated {
			key = join("dedicated", name)
			if _, twice := r.Shards[name]; twice {
				p.add(key, "is also under shards; keep one")
			}
		}
		p.checkName(key, name)
		if !isSocket(u) && !p.checkRedisURL(key, u) {
			continue
		}
		if other, taken := owners[redisAddr(u)]; taken {
			p.add(key, "is the same server as shard %s", other)
		}
		owners[redisAddr(u)] = name
	}
	for i, u := range r.Cluster {
		p.checkRedisURL(item("cluster", i), u)
	}
}

func (p *problems) checkRedisURL(key string, u URL) bool {
	switch parsed := u.Parsed(); {
	case p.failed(key):
	case parsed.Scheme != "" && parsed.Scheme != "redis" && parsed.Scheme != "rediss":
		p.add(key, "must start with redis:// or, for TLS, rediss://")
	case !slices.Contains([]string{"", "/", "/0"}, parsed.Path):
		p.add(key, "must not name a database: each client selects its own, in its URL for Heatsink")
	case parsed.RawQuery != "" || parsed.Fragment != "":
		p.add(key, "takes no options after a ? or #")
	}
	return !p.failed(key)
}

// Sentinel finds a primary through Redis Sentinel.
type Sentinel struct {
	Name  string `yaml:"name"`
	Addrs []URL  `yaml:"addrs"`
	// Username and Password sign in to the primary; those in Addrs sign in to the sentinels.
	Username string `yaml:"username"`
	Password Secret `yaml:"password"`
	TLS      *bool  `yaml:"tls"`
}

// PrimaryTLS reports whether the primary speaks TLS. Unless told, it does if the sentinels do.
func (s *Sentinel) PrimaryTLS() bool {
	if s.TLS != nil {
		return *s.TLS
	}
	return slices.ContainsFunc(s.Addrs, isRediss)
}

func (s *Sentinel) check(p *problems) {
	if s.Name == "" {
		p.add("name", "is missing: give the master's name, as in sentinel.conf")
	}
	if len(s.Addrs) == 0 {
		p.add("addrs", "is missing: list at least one sentinel")
	}
	for i, u := range s.Addrs {
		p.checkRedisURL(item("addrs", i), u)
	}
}

// Hot says which keys are hot and what is done about them.
type Hot struct {
	Mode      string        `yaml:"mode"`
	Threshold Rate          `yaml:"threshold"`
	MaxStale  time.Duration `yaml:"max_stale"`
	CacheSize Size          `yaml:"cache_size"`
	Allow     []Pattern     `yaml:"allow"`
	Exclude   []Pattern     `yaml:"exclude"`
	Strict    []Pattern     `yaml:"strict"`
	Stale     []Pattern     `yaml:"stale"`
	Lease     []Pattern     `yaml:"lease"`
	LeaseWait time.Duration `yaml:"lease_wait"`
}

func (h *Hot) setDefaults() {
	h.Mode, h.Threshold, h.CacheSize = apiv1.ModeProtect, 1000, 64<<20
	h.MaxStale, h.LeaseWait = time.Second, time.Second
}

func (h *Hot) check(p *problems) {
	p.oneOf("mode", h.Mode, apiv1.ModeProtect, apiv1.ModeObserve)
	p.positive("max_stale", h.MaxStale)
	p.positive("lease_wait", h.LeaseWait)
	// Removing the last pattern to back out must not switch everything on.
	if p.given("allow") && len(h.Allow) == 0 {
		p.add("allow", "is empty: to protect no key set mode to observe, and to protect all leave allow out")
	}
}
