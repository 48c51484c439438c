package proxytest

import (
	"context"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/test/testenv"
)

const placedKeys = 200

// listed returns the settings for some of the fleet's shards. "a=b" gives server b the name a.
func (f *moveFleet) listed(names ...string) settings {
	shards := settings{}
	for _, entry := range names {
		name, server, renamed := strings.Cut(entry, "=")
		if !renamed {
			server = name
		}
		shards[name] = "redis://" + f.relays[server].Addr
	}
	return settings{"shards": shards}
}

// fillDirectly puts keys on the shards by some scheme, and leaves no signpost.
func (f *moveFleet) fillDirectly(db string, owner func(key string) string) {
	conns := map[string]*client{}
	for name, redis := range f.shards {
		conns[name] = dial(f.t, redis.Addr)
		conns[name].want("SELECT "+db, "OK")
	}
	for i := range placedKeys {
		key := fmt.Sprint("k", i)
		conns[owner(key)].want(fmt.Sprint("SET ", key, " ", i), "OK")
	}
}

func bySlots(t *testing.T, names ...string) func(string) string {
	slots, err := shard.NewMap(names...)
	must(t, err)
	return func(key string) string { return slots.Owner(shard.Slot([]byte(key))) }
}

func (c *client) wantPlacedKeys() {
	c.t.Helper()
	for i := range placedKeys {
		c.want(fmt.Sprint("GET k", i), fmt.Sprint(i))
	}
	c.want("DBSIZE", fmt.Sprint(placedKeys))
}

// wantNoStart checks that a node with an empty data directory refuses to start.
func wantNoStart(t *testing.T, redis settings, reason string, flags ...string) {
	t.Helper()
	self, err := os.Executable()
	must(t, err)
	config := configuration(redis, settings{"listen": testenv.Addr(t), "http": testenv.Addr(t), "data": t.TempDir()})
	text, err := json.Marshal(config)
	must(t, err)
	file := filepath.Join(t.TempDir(), "heatsink.yaml")
	must(t, os.WriteFile(file, text, 0o600))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, append([]string{"serve", "--config", file}, flags...)...)
	cmd.Env = append(os.Environ(), asNode+"=1")
	if out, _ := cmd.CombinedOutput(); cmd.ProcessState.ExitCode() != 1 || !strings.Contains(string(out), reason) {
		t.Errorf("the node ended with %d, want a refusal with %q:\n%s", cmd.ProcessState.ExitCode(), reason, out)
	}
}

func TestShardsKnowTheirPlacementFromTheFirstStart(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	first := startNode(t, f.listed("a", "b"))
	c := first.dial()
	for i := range placedKeys {
		c.want(fmt.Sprint("SET k", i, " ", i), "OK")
	}
	first.Stop(syscall.SIGTERM)

	wantNoStart(t, f.listed("a", "c"), "differ from the slot map that shard a keeps")
	wantNoStart(t, f.listed("main=a"), "each server must keep its name")
	wantNoStart(t, f.listed("a=b", "b=a"), "each server must keep its name")
	startNode(t, f.listed("a", "b", "c")).dial().wantPlacedKeys()

	// One signpost is enough.
	f.relays["a"].Refuse()
	c = startNode(t, f.listed("a", "b", "big")).dial()
	c.want("GET k0", "0")
	c.want("GET k2", "(error) ERR heatsink: shard a *")
}

func TestFirstStartOnFilledShards(t *testing.T) {
	t.Parallel()
	modulo := func(key string) string {
		h := fnv.New32a()
		h.Write([]byte(key))
		return []string{"a", "b", "c"}[h.Sum32()%3]
	}
	for name, filled := range map[string]struct {
		owner   func(string) string
		db      string
		refused bool
	}{
		"by another scheme":            {modulo, "0", true},
		"so, in another database":      {modulo, "5", true},
		"by slots, under other names":  {func(k string) string { return map[string]string{"x": "b", "y": "a"}[bySlots(t, "x", "y")(k)] }, "0", true},
		"by the first release":         {bySlots(t, "a", "b", "c"), "0", false},
		"so, before a shard was added": {bySlots(t, "a", "b"), "0", false},
		"as a single Redis":            {func(string) string { return "b" }, "0", false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startShards(t)
			f.fillDirectly(filled.db, filled.owner)
			if !filled.refused {
				startNode(t, f.listed("a", "b", "c")).dial().wantPlacedKeys()
				return
			}
			wantNoStart(t, f.listed("a", "b", "c"), "another scheme has filled these shards")
			alone := startNode(t, f.listed("a")).dial()
			alone.want("FLUSHALL", "OK")
			if got := f.shards["a"].Do("DBSIZE").Text + f.shards["b"].Do("EXISTS", signpostKey).Text; got != "00" {
				t.Errorf("a refused start or a single Redis was given a signpost: %s", got)
			}
		})
	}
}

func TestKeysGetErrorsUntilThePlacementIsKnown(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	f.fillDirectly("0", bySlots(t, "a", "b"))
	f.shards["a"].Do("SAVE")
	f.shards["a"].Kill()
	c := startNode(t, f.listed("a", "b", "c")).dial()
	c.want("PING", "PONG")
	for _, command := range []string{"GET k0", "SET k1 lost"} {
		if got := c.do(command); !got.IsError() || !strings.Contains(got.Text, "has yet to learn the placement") {
			t.Errorf("%s gives %v", command, got)
		}
	}
	f.shards["a"].Restart()
	c.until("GET k2", "2")
	c.wantPlacedKeys()
}

func TestSignpostsAreHiddenAndKeptFromTheFirstStart(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	c, a := startNode(t, f.listed("a", "b")).dial(), f.shards["a"]
	signposted := func() bool { return a.Do("HGET", signpostKey, "shard").Text == "a" }
	wantEmpty := func() {
		t.Helper()
		await(t, "the signpost", signposted)
		c.send("KEYS *", "DBSIZE", "RANDOMKEY")
		c.expect("[]", "0", "(nil)")
		if page := c.do("SCAN 0"); len(page.Elems[1].Elems) > 0 {
			t.Errorf("SCAN gives %v", page)
		}
	}
	wantEmpty()
	for _, command := range []string{"FLUSHALL", "DEL " + signpostKey, "SWAPDB 0 1"} {
		a.Do(split(command)...)
		wantEmpty()
	}
	c.want("SELECT 1", "OK")
	wantEmpty()

	// A full Redis takes FLUSHALL, though not inside MULTI.
	c.want("SETRANGE {b}big 8000000 x", "8000001")
	a.Do("CONFIG", "SET", "maxmemory", "6000000")
	c.want("SET {b}more x", "(error) OOM*")
	c.want("FLUSHALL", "OK")
	wantEmpty()
}

func TestFirstMoveWaitsForANodeThatHasNeitherSignpostNorEtcd(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(2, uncached)
	n, b, toEtcd := f.nodes[0], f.shards["b"], f.toEtcd[1]
	f.nodes[1].Stop(syscall.SIGTERM)
	b.Do("ACL", "SETUSER", "own", "on", ">pw", "~{*", "+@all")
	redis := f.redisSettings(false)
	redis["shards"].(settings)["b"] = "redis://own:pw@" + b.Addr
	blind := startNode(t, redis, uncached, settings{"node": "blind", "etcd": []string{"http://" + toEtcd.Addr}})
	c := blind.dial()
	c.want("SET {c}k old", "OK")
	toEtcd.Refuse()
	blind.Freeze()
	b.Do("CLIENT", "KILL", "TYPE", "normal") // so that no roll call finds it

	n.dial().wantOnceServed("GET {c}k", "old")
	id := n.startMove(moveTo("c", "big"))
	n.awaitMove(id, noting("waiting for node blind"))
	n.command(0, "move", "abort", id)
	blind.Resume()
	toEtcd.Restore()
	c.wantOnceServed("GET {c}k", "old")
}
