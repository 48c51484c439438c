package proxytest

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/redis/twemproxy"
	"github.com/heatsink/heatsink/test/testenv"
)

var unsignedChar = flag.Bool("unsigned-char", runtime.GOOS == "linux" && runtime.GOARCH == "arm64",
	"whether twemproxy was built as for Linux on Arm")

// startOnSocket starts a Redis that also listens on a Unix socket, whose path must be short.
func startOnSocket(t *testing.T, password string) (_ *testenv.Redis, socket string) {
	t.Helper()
	socket = filepath.Join(shortDir(t), "redis.sock")
	return testenv.StartRedis(t, testenv.RedisOptions{Password: password, Args: []string{"--unixsocket", socket}}), socket
}

func shortDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "hs") //nolint:usetesting // t.TempDir's can be too long for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// writePool writes a twemproxy file with one pool.
func writePool(t *testing.T, file, listen string, servers []string, more ...string) {
	t.Helper()
	lines := slices.Concat([]string{"cache:", "listen: " + listen, "redis: true"}, more, []string{"servers:"})
	text := strings.Join(lines, "\n  ") + "\n    - " + strings.Join(servers, "\n    - ") + "\n"
	must(t, os.WriteFile(file, []byte(text), 0o600))
}

// variedKeys returns distinct keys of up to 60 bytes. A third have any bytes, and a third are full of tags.
func variedKeys(n int) []string {
	random := rand.New(rand.NewPCG(*seed, 0))
	keys, seen := []string{""}, map[string]bool{"": true}
	for len(keys) < n {
		key := make([]byte, 1+random.IntN(60))
		for i := range key {
			const tagged = "{}{}::$$abcdefgh\x80\xc3\xa9\xff"
			key[i] = [...]byte{byte(random.Uint32()), tagged[random.IntN(len(tagged))], 'a' + byte(random.IntN(26))}[len(keys)%3]
		}
		if !seen[string(key)] {
			keys, seen[string(key)] = append(keys, string(key)), true
		}
	}
	return keys
}

// The real twemproxy writes the keys, and each must then be on the server where Heatsink would look.
func TestRingPlacesKeysAsTwemproxyDoes(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "nutcracker")
	onSocket, socket := startOnSocket(t, "")
	servers := map[string]*testenv.Redis{socket: onSocket}
	addrs := []string{socket}
	for range 4 {
		redis := testenv.StartRedis(t)
		servers[redis.Addr], addrs = redis, append(addrs, redis.Addr)
	}
	var many []string // for which float32 gives 39 digests each
	for i := range 25 {
		many = append(many, fmt.Sprintf("%s:1 shard-%d", addrs[i*i%len(addrs)], i))
	}
	lineups := [][]string{
		{addrs[0] + ":1", addrs[1] + ":1", addrs[2] + ":1", addrs[3] + ":1"},
		{addrs[0] + ":3 s10", addrs[1] + ":1 s9", addrs[2] + ":7 Z", addrs[3] + ":2 réseau/a", addrs[4] + ":5 a"},
		many,
		{addrs[1] + ":100", addrs[2] + ":33 named", addrs[0] + ":250"},
		{addrs[3] + ":1 b", addrs[4] + ":1 a"},
	}
	tags := []string{"", `hash_tag: "{}"`, `hash_tag: "::"`}
	keys, round := variedKeys(100_000), 0
	for _, hash := range twemproxy.Hashes() {
		for _, distribution := range []string{twemproxy.Ketama, twemproxy.Modula} {
			round++
			file, listen := filepath.Join(t.TempDir(), "nutcracker.yml"), testenv.Addr(t)
			writePool(t, file, listen, lineups[round%len(lineups)],
				"hash: "+hash, "distribution: "+distribution, tags[round%len(tags)])
			peer := testenv.StartTwemproxy(t, file, listen)
			inBulk(dial(t, listen), "MSET", keys, "v")
			peer.Kill()

			for addr, expected := range keysByAddr(t, file, keys) {
				if found := inBulk(dial(t, servers[addr].Addr), "DEL", expected); found != len(expected) {
					t.Fatalf("%s, %s: twemproxy put %d of the %d keys for %s elsewhere",
						hash, distribution, len(expected)-found, len(expected), addr)
				}
			}
		}
	}
}

// keysByAddr returns the keys that Heatsink gives each server of a file.
func keysByAddr(t *testing.T, file string, keys []string) map[string][]string {
	pools, err := config.ReadTwemproxy(file, *unsignedChar)
	must(t, err)
	pool, err := pools.Choose("")
	must(t, err)
	var cfg config.Config
	cfg.UsePool(pool)
	byShard, byAddr := map[string][]string{}, map[string][]string{}
	for _, key := range keys {
		owner := cfg.Redis.Ring.Owner([]byte(key))
		byShard[owner] = append(byShard[owner], key)
	}
	for name, owned := range byShard {
		u := cfg.Redis.Shards[name].Parsed()
		byAddr[cmp.Or(u.Host, u.Path)] = owned
	}
	return byAddr
}

// inBulk runs a command over many keys, each followed by the value if there is one, and adds up the replies.
func inBulk(c *client, command string, keys []string, value ...string) (sum int) {
	c.t.Helper()
	for chunk := range slices.Chunk(keys, 5000) {
		args := []string{command}
		for _, key := range chunk {
			args = append(append(args, key), value...)
		}
		must(c.t, c.Send(args))
		reply := c.receive()
		if reply.IsError() {
			c.t.Fatalf("%s: %s", command, reply.Text)
		}
		var n int
		_, _ = fmt.Sscan(reply.Text, &n) // OK counts as none.
		sum += n
	}
	return sum
}
