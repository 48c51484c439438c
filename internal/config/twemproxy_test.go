package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

const poolHead = "p:\n  listen: 127.0.0.1:22121\n  redis: true\n"

func choosePool(text string) (*Pool, error) {
	file, err := parseTwemproxy("n.yml", []byte(text), false)
	if err != nil {
		return nil, err
	}
	return file.Choose("")
}

func TestPoolServers(t *testing.T) {
	pool, err := choosePool(poolHead + `  redis_auth: "a/b${C}"
  timeout: 400
  servers:
   - Host:6379:1
   - cache:11211:2
   - ::1:6379:3
   - /run/redis.sock:4
   - h:1:5 eu/1
   - h:2:6 eu#1
   - h:2:7 z-alias
`)
	if err != nil {
		t.Fatal(err)
	}
	cfg, err := parse("", nil, func(string) (string, bool) { return "", false }, func(c *Config) error {
		c.UsePool(pool)
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, s := range cfg.Redis.Ring.Pool().Servers {
		got = append(got, fmt.Sprint(s.Label, " ", s.Weight, " ", s.Shard, " ", cfg.Redis.Shards[s.Shard]))
	}
	want := []string{
		"eu#1 6 eu-1 redis://h:2", "eu/1 5 eu-1-2 redis://h:1", "cache 2 cache redis://cache:11211",
		"z-alias 7 eu-1 redis://h:2", "::1:6379 3 1:6379 redis://[::1]:6379", "Host:6379 1 Host:6379 redis://host:6379",
		"/run/redis.sock: 4 run-redis.sock unix:///run/redis.sock",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
	for u := range maps.Values(cfg.Redis.Shards) {
		if password, _ := u.Parsed().User.Password(); password != "a/b${C}" {
			t.Errorf("the password of %s is %q", u, password)
		}
	}
	if got := fmt.Sprint(cfg.Listen, " ", cfg.Redis.Timeout); got != "127.0.0.1:22121 400ms" {
		t.Errorf("got %s", got)
	}
}

func TestPoolMistakes(t *testing.T) {
	const servers = "  servers: [h:1:1]\n"
	for text, want := range map[string]string{
		"":                                      "n.yml: the file holds no pool",
		"p: 1":                                  "n.yml:1: p: must hold lines",
		"p:\n  listen: h:1\n" + servers:         "n.yml:1: p: is refused: without `redis: true`",
		"p:\n  redis: true\n" + servers:         "p.listen: is missing",
		poolHead:                                "p.servers: must list",
		poolHead + servers + poolHead + servers: "n.yml:5: p: is given twice",
		poolHead + servers + "q" + poolHead + servers:        `pick one of "p", "qp" with --twemproxy-pool`,
		poolHead + servers + "  hash: sha1":                  "n.yml:5: p.hash: must be crc16, ",
		poolHead + servers + "  distribution: random":        "random is refused",
		poolHead + servers + "  hash_tags: '{}'":             "did you mean hash_tag?",
		poolHead + servers + "  hash_tag: {}":                "put it in quotes",
		poolHead + servers + "  hash_tag: '{'":               "must be two characters",
		poolHead + servers + "  redis_db: -1":                "must not be below zero",
		poolHead + "  servers: [h:1]":                        "must be HOST:PORT:WEIGHT",
		poolHead + "  servers: [h:1:0]":                      "must have a weight",
		poolHead + "  servers: [h:70000:1]":                  "a port from 1 to 65535",
		poolHead + "  servers: [h:1:1 a, h:2:1 a]":           "p.servers[1]: has the name of an earlier server",
		poolHead + "  redis_db: 1\n  servers: [h:1:1, /s:1]": "SWAPDB 0 1",
	} {
		if _, err := choosePool(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v, want %q", text, err, want)
		}
	}
}

func FuzzTwemproxy(f *testing.F) {
	f.Add(poolHead + "  hash_tag: '{}'\n  servers: [h:1:1 a, /s:300]")
	f.Add(poolHead + "  distribution: modula\n  servers: [h:1:2147483647, h:2:2147483647, h:3:2]")
	f.Fuzz(func(t *testing.T, text string) {
		pool, err := choosePool(text)
		if err != nil {
			return
		}
		if name := pool.ring.Owner([]byte(text)); pool.shards[name].IsZero() || !validName.MatchString(name) {
			t.Errorf("a key is on %q, of %v", name, pool.shards)
		}
	})
}
