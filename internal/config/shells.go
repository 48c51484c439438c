package config

import (
	"cmp"
	"errors"
	"maps"
	"math"
	"slices"
	"strings"
)

// Shell is an isolated cell.
type Shell struct {
	Shards []string `yaml:"shards"`
	// Redis holds its jobs. If it is zero, they stay in the jobs' own.
	Redis    URL      `yaml:"redis"`
	Capacity Capacity `yaml:"capacity"`
}

const defaultCapacity = 60_000

// PerMinute returns the requests that make the shell full.
func (s Shell) PerMinute() float64 { return cmp.Or(float64(s.Capacity), defaultCapacity) }

// IsBuffer reports whether the shell is only a Redis for jobs that overflow.
func (s Shell) IsBuffer() bool { return !s.Redis.IsZero() && len(s.Shards) == 0 && s.Capacity == 0 }

func (s *Shell) check(p *problems) {
	if !s.Redis.IsZero() {
		p.checkDatabaseURL("redis", s.Redis)
	}
}

// Capacity is requests a minute, written as a rate or a bare number.
type Capacity float64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (c *Capacity) UnmarshalText(text []byte) error {
	n, ok := parseQuantity(string(text), map[string]float64{"": 1})
	var rate Rate
	if !ok && rate.UnmarshalText(text) == nil {
		n, ok = math.Round(float64(rate)*60*1e3)/1e3, true
	}
	if !ok || n < 1 {
		return errors.New("must be at least one request a minute, written as 60000, 60000/m or 1000/s")
	}
	*c = Capacity(n)
	return nil
}

func (c *Config) checkShells(p *problems) {
	owners := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(c.Shells)) {
		p.checkName(join("shells", name), name)
		for i, shard := range c.Shells[name].Shards {
			switch key := item(join("shells", name)+".shards", i); {
			case p.failed("redis"):
			case c.Redis == nil || c.Redis.Standalone()[shard].IsZero():
				p.add(key, "is not the name of a shard in the redis section")
			case owners[shard] != "":
				p.add(key, "is already in shell %s", owners[shard])
			default:
				owners[shard] = name
			}
		}
	}
}

// HAProxy says where the tenant-to-shell map goes.
type HAProxy struct {
	Sockets []string `yaml:"sockets"`
	Map     string   `yaml:"map"`
	File    string   `yaml:"file"`
}

// MapName returns what HAProxy calls the map.
func (h *HAProxy) MapName() string { return cmp.Or(h.Map, h.File) }

func (h *HAProxy) check(p *problems) {
	switch {
	case len(h.Sockets) == 0 && h.File == "":
		p.add("", "needs sockets, file or both")
	case len(h.Sockets) == 0:
	case h.MapName() == "":
		p.add("map", "is missing: give the map's file as HAProxy's configuration names it")
	case strings.ContainsFunc(h.MapName(), func(r rune) bool { return r <= ' ' || strings.ContainsRune(`;\<`, r) }):
		p.add("map", `must not hold a space, ; \ or <, which HAProxy's commands give a meaning`)
	}
	for i, socket := range h.Sockets {
		hasScheme := strings.Contains(socket, "://") || strings.HasPrefix(socket, "unix@")
		isPath := strings.Contains(socket, "/") && !hasScheme
		if !isPath && new(Addr).UnmarshalText([]byte(socket)) != nil {
			p.add(item("sockets", i), "must be a path such as /run/haproxy/admin.sock, or HOST:PORT")
		}
	}
}
