package proxytest

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// An adoption is three servers behind twemproxy, the first on a Unix socket.
type adoption struct {
	t        *testing.T
	servers  []*testenv.Redis
	lines    []string // of the pool's servers
	settings []string
	file     string
	listen   string
	peer     *testenv.Process
}

func startAdoption(t *testing.T, password string, poolSettings ...string) *adoption {
	t.Helper()
	first, socket := startOnSocket(t, password)
	a := &adoption{
		t: t, servers: []*testenv.Redis{first}, lines: []string{socket + ":1 a"}, settings: poolSettings,
		file: filepath.Join(t.TempDir(), "nutcracker.yml"), listen: testenv.Addr(t),
	}
	for _, rest := range []string{":2 b", ":1 c"} {
		redis := testenv.StartRedis(t, testenv.RedisOptions{Password: password})
		a.servers, a.lines = append(a.servers, redis), append(a.lines, redis.Addr+rest)
	}
	a.write()
	a.peer = testenv.StartTwemproxy(t, a.file, a.listen)
	return a
}

func (a *adoption) write() { writePool(a.t, a.file, a.listen, a.lines, a.settings...) }

func (a *adoption) flags() []string { return []string{"--twemproxy-config", a.file} }

func (a *adoption) startNode(overrides ...settings) *node {
	return startNodeWithFlags(a.t, configuration(settings{"timeout": "50s"}, overrides...), a.flags()...)
}

// reload sends SIGHUP, and returns what the node logs until it has taken or refused the configuration.
func (n *node) reload() (logged string) {
	n.t.Helper()
	seen := len(n.Output())
	n.Signal(syscall.SIGHUP)
	await(n.t, "the reload", func() bool {
		logged = n.Output()[seen:]
		return strings.Contains(logged, "configuration reloaded") || strings.Contains(logged, "not reloaded")
	})
	return logged
}

func wantIn(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

func (c *client) wantAll(keys []string) {
	c.t.Helper()
	if found := inBulk(c, "EXISTS", keys); found != len(keys) {
		c.t.Fatalf("%d of %d keys are there", found, len(keys))
	}
}

func TestServingBesideTwemproxy(t *testing.T) {
	t.Parallel()
	const password = "p@ss/${word}"
	a := startAdoption(t, password, "redis_auth: "+password, "redis_db: 3", "hash: murmur", "auto_eject_hosts: true")
	old := dial(t, a.listen)
	old.want("AUTH "+password, "OK")
	keys := variedKeys(4000)
	inBulk(old, "MSET", keys[:2000], "v")
	n := a.startNode(settings{"tenants": settings{"key": "t:<tenant>:*"}})
	wantIn(t, n.Output(), "cache.auto_eject_hosts: is ignored")
	c := n.dial()
	c.want("GET k", "(error) NOAUTH*")
	c.want("AUTH "+password, "OK")
	inBulk(c, "MSET", keys[2000:], "v")
	c.wantAll(keys)
	if found := inBulk(old, "DEL", keys); found != len(keys) {
		t.Errorf("twemproxy finds %d of %d keys", found, len(keys))
	}

	// A cached key follows twemproxy's writes.
	old.want("SET t:acme:hot 0", "OK")
	home := slices.IndexFunc(a.servers, func(r *testenv.Redis) bool { return r.Do("EXISTS", "t:acme:hot").Text == "1" })
	for i := range 5 {
		c.warm(a.servers[home], "GET t:acme:hot", fmt.Sprint(i))
		old.want("INCR t:acme:hot", fmt.Sprint(i+1))
		c.want("GET t:acme:hot", fmt.Sprint(i+1))
	}
	await(t, "the tenant to show", func() bool {
		c.do("GET t:acme:hot")
		return strings.Contains(n.Get("/v1/top"), `"tenant":"acme"`)
	})
	n.command(0, "tenant", "cap", "acme", "--rate", "1/s")
	c.until("INCR t:acme:n", "(error) CAPPED*")
	c.want("INCR t:other:n", "1")

	wantIn(t, n.command(0, "shard", "list"), "where twemproxy puts them")
	wantIn(t, n.command(1, "tenant", "move", "acme", "--to", "b"), "twemproxy would not follow")
	if out := n.Output() + n.Get("/v1/shards"); strings.Contains(out, "word") {
		t.Errorf("the password shows in:\n%s", out)
	}
}

func TestClientsStartInTheDatabaseThatTwemproxyUses(t *testing.T) {
	t.Parallel()
	for name, pool := range map[string]struct {
		password string
		onSocket bool
	}{"over TCP": {}, "with a password": {password: "secret"}, "over a Unix socket": {onSocket: true}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis, addr := startOnSocket(t, pool.password)
			if !pool.onSocket {
				addr = redis.Addr
			}
			a := &adoption{
				t: t, lines: []string{addr + ":1"}, settings: []string{"redis_db: 3", "redis_auth: '" + pool.password + "'"},
				file: filepath.Join(t.TempDir(), "nutcracker.yml"), listen: testenv.Addr(t),
			}
			if pool.password == "" {
				a.settings = a.settings[:1]
			}
			a.write()
			if name != "over TCP" { // A patched twemproxy would have left this.
				direct := &client{RedisConn: redis.Dial(), t: t}
				direct.send("SELECT 3", "SET k patched")
				direct.expect("OK", "OK")
				wantNoStart(t, nil, "say which is meant", a.flags()...)
			}
			testenv.StartTwemproxy(t, a.file, a.listen)
			old := dial(t, a.listen)
			old.do("AUTH secret")
			old.want("SET k v", "OK")
			c := a.startNode().dial()
			for range 2 {
				c.do("AUTH secret")
				c.want("GET k", "v")
				c.want("RESET", "RESET")
			}
		})
	}
}

func TestLeavingTwemproxyUnderTraffic(t *testing.T) {
	t.Parallel()
	a := startAdoption(t, "", `hash_tag: "{}"`)
	keys := variedKeys(5000)
	inBulk(dial(t, a.listen), "MSET", keys, "v")
	shared := settings{"etcd": []string{testenv.StartEtcd(t, nil).URL}}
	nodes := []*node{a.startNode(shared), a.startNode(shared)}
	n, c := nodes[0], nodes[1].dial()
	fill(c, "acme", 50)
	before := contents(c, "{acme}*")
	goesOn, check := writeThrough(t, nodes...)

	// It is refused while twemproxy is there, even if that only reads.
	old := dial(t, a.listen)
	old.do("MGET 1 2 3 4 5 6 7 8 9 a b c d e f g")
	wantIn(t, n.command(1, "shard", "rebalance"), "stop every twemproxy first")
	a.peer.Kill()

	wantIn(t, n.command(0, "shard", "rebalance", "--rate", "10000/s"), "Moved", "16,384 slots", "no move back")
	goesOn()
	c.wantAll(keys)

	// Now the file can list another server.
	added := testenv.StartRedis(t)
	a.lines = append(a.lines, added.Addr+":1 d")
	a.write()
	for _, n := range nodes {
		wantIn(t, n.reload(), "the shards changed")
	}
	wantIn(t, n.command(0, "shard", "rebalance"), "4,096 slots from a, b, c to d")
	if failures := check(); failures > 0 {
		t.Errorf("%d commands failed", failures)
	}
	wantSame(t, contents(c, "{acme}*"), before)
	bySlot := bySlots(t, "a", "b", "c")
	for i, redis := range append(a.servers, added) {
		var slotted []string
		for _, key := range keys {
			if bySlot(key) == string(rune('a'+i)) {
				slotted = append(slotted, key)
			}
		}
		direct := dial(t, redis.Addr)
		if has, own := inBulk(direct, "EXISTS", keys), inBulk(direct, "EXISTS", slotted); has < 1000 || i < 3 && has != own {
			t.Errorf("server %d has %d keys, of which %d are in its slots", i, has, own)
		}
	}
	// A node with no state learns from the shards that the file no longer places keys.
	a.startNode().dial().wantAll(keys)
}

// Without tracking, the mover takes a journal from shards that it is also giving copies to.
func TestLeavingTwemproxyWhereTrackingIsForbidden(t *testing.T) {
	t.Parallel()
	a := startAdoption(t, "", `hash_tag: "{}"`)
	keys := variedKeys(2000)
	inBulk(dial(t, a.listen), "MSET", keys, "v")
	a.peer.Kill()
	for _, redis := range a.servers {
		redis.Do("ACL", "SETUSER", "default", "-client|tracking")
	}
	n := a.startNode()
	goesOn, check := writeThrough(t, n)
	wantIn(t, n.command(0, "shard", "rebalance", "--rate", "10000/s"), "Moved")
	goesOn()
	if failures := check(); failures > 0 {
		t.Errorf("%d commands failed", failures)
	}
	n.dial().wantAll(keys)
}

func TestLeavingTwemproxyKeepsItsTagsAndDropsItsLeftovers(t *testing.T) {
	t.Parallel()
	a := startAdoption(t, "", `hash_tag: "::"`, "distribution: modula", "hash: crc32a")
	old := dial(t, a.listen)
	for i := range 100 {
		old.want(fmt.Sprintf("SADD likes:%d:old x", i), "1")
	}
	a.peer.Kill()
	// As after an ejection, other servers have copies of keys that have since been deleted.
	var deleted []string
	for i := range 12 {
		deleted = append(deleted, fmt.Sprint("deleted", i))
	}
	for _, redis := range a.servers {
		redis.Do("SET", deleted[0], "stale")
	}
	n := a.startNode()
	c := n.dial()
	for _, redis := range a.servers {
		for _, key := range deleted {
			redis.Do("SET", key, "stale")
		}
	}
	inBulk(c, "DEL", deleted)
	wantIn(t, n.command(1, "shard", "rebalance"), "already holds the key", "--delete-strays")

	// Another database may be another pool's.
	for _, redis := range a.servers {
		direct := dial(t, redis.Addr)
		direct.want("SELECT 5", "OK")
		inBulk(direct, "MSET", deleted, "theirs")
		must(t, direct.Close())
	}
	wantIn(t, n.command(1, "shard", "rebalance", "--delete-strays"), "in database 5")
	c.want("SELECT 5", "OK")
	c.want("FLUSHDB", "OK")
	c.want("SELECT 0", "OK")

	wantIn(t, n.command(0, "shard", "rebalance", "--delete-strays"), "24 stray keys", "Moved")
	n.Restart()
	c = n.dial()
	if back := inBulk(c, "EXISTS", deleted); back > 0 {
		t.Errorf("%d deleted keys are back", back)
	}
	c.want("DBSIZE", "100")
	wantIn(t, n.command(0, "history"), "finished")
	for i := range 100 {
		c.want(fmt.Sprintf("SMOVE likes:%d:old likes:%[1]d:new x", i), "1")
	}
}

func TestAnotherRingIsRefused(t *testing.T) {
	t.Parallel()
	a := startAdoption(t, "")
	keys := variedKeys(3000)
	inBulk(dial(t, a.listen), "MSET", keys, "v")
	otherArch := map[bool]string{true: "x86", false: "arm"}[*unsignedChar]
	wantNoStart(t, nil, "--twemproxy-arch", append(a.flags(), "--twemproxy-arch", otherArch)...)
	a.settings = []string{"hash: md5"}
	a.write()
	wantNoStart(t, nil, "not the one that filled its servers", a.flags()...)

	a.settings = nil
	a.write()
	n := a.startNode()
	a.lines = append(a.lines, testenv.StartRedis(t).Addr+":1 d")
	a.write()
	wantIn(t, n.reload(), "not reloaded", "differs in its servers' names or weights")
	n.dial().wantAll(keys)
	wantNoStart(t, nil, "differs in its servers' names or weights", a.flags()...)

	// The shards keep the ring, so the file is not needed again.
	plain := testenv.Shards(a.servers[0].URL(), a.servers[1].URL(), a.servers[2].URL())
	startNode(t, plain).dial().wantAll(keys)
}

func TestAMoveSeesAWriterOnAUnixSocket(t *testing.T) {
	t.Parallel()
	_, socket := startOnSocket(t, "")
	n := startNode(t, settings{"shards": settings{"a": "unix://" + socket}, "dedicated": settings{"big": testenv.StartRedis(t).URL()}}, tenantsByTag)
	n.dial().want("SET {acme}k 1", "OK")
	conn, err := net.Dial("unix", socket)
	must(t, err)
	defer conn.Close()
	stop := repeat(t, &client{RedisConn: testenv.NewRedisConn(conn), t: t}, "INCR {acme}k")
	n.wantRefusal(moveTo("acme", "big"), "a program at the server's Unix socket writes")
	stop()
}

func TestClientsOnAUnixSocket(t *testing.T) {
	t.Parallel()
	redis, socket, file := testenv.StartRedis(t), filepath.Join(shortDir(t), "proxy.sock"), filepath.Join(t.TempDir(), "n.yml")
	writePool(t, file, socket+" 0660", []string{redis.Addr + ":1"})
	n := startNodeWithFlags(t, settings{}, "--twemproxy-config", file, "--listen", socket+" 0660")
	for i := range 2 { // The second start finds the socket of one that was killed.
		conn, err := net.Dial("unix", socket)
		must(t, err)
		c := &client{RedisConn: testenv.NewRedisConn(conn), t: t}
		c.want("INCR n", fmt.Sprint(i+1))
		c.want("CLIENT INFO", "id=*")
		if info, err := os.Stat(socket); err != nil || info.Mode().Perm() != 0o660 {
			t.Errorf("the socket is %v: %v", info, err)
		}
		wantNoStart(t, nil, "already in use", "--twemproxy-config", file, "--listen", socket)
		n.Kill()
		n.Restart()
	}
}

func TestAddingAndRemovingShardsByReloads(t *testing.T) {
	t.Parallel()
	for _, count := range []int{1, 2} {
		t.Run(fmt.Sprint(count, " nodes"), func(t *testing.T) {
			t.Parallel()
			f, own := startShards(t), settings{"redis.timeout": "50s"}
			if count > 1 {
				own["etcd"] = []string{testenv.StartEtcd(t, nil).URL}
			}
			for range count {
				f.nodes = append(f.nodes, startNode(t, f.listed("b"), own))
			}
			list := func(n *node, names ...string) string {
				n.Configure(configuration(f.listed(names...), own))
				return n.reload()
			}
			n, last := f.nodes[0], f.nodes[count-1]
			c, watcher, waiter, subscriber := last.dial(), last.dial(), last.dial(), last.dial()
			keys := variedKeys(1000)
			inBulk(c, "MSET", keys, "v")
			watcher.want("WATCH w", "OK")
			waiter.send("BLPOP jobs 0")
			subscriber.want("SUBSCRIBE news", "[subscribe news 1]")
			goesOn, check := writeThrough(t, f.nodes...)

			wantIn(t, n.command(1, "shard", "rebalance"), "only one shard")
			wantIn(t, list(n, "a", "b"), "the shards changed")
			if count > 1 {
				wantIn(t, n.command(1, "shard", "rebalance"), "has no shard a", "SIGHUP")
				wantIn(t, list(last, "a", "b"), "the shards changed")
			}
			if reply, err := subscriber.Receive(); err == nil {
				t.Errorf("a subscriber that cannot hear the new shard got %v, and not the end", reply)
			}
			watcher.send("WATCH w2", "MULTI", "SET w 1", "EXEC")
			watcher.expect("OK", "OK", "QUEUED", "[OK]")
			n.move(heatsink.MoveRequest{Kind: apiv1.MoveRebalance})
			goesOn()
			wantIn(t, list(n, "a"), "not reloaded", "--drain b")
			n.move(heatsink.MoveRequest{Kind: apiv1.MoveRebalance, Drain: []string{"b"}})
			for _, n := range f.nodes {
				await(t, "the shard to go", func() bool { return strings.Contains(list(n, "a"), "the shards changed") })
			}
			goesOn()
			f.shards["b"].Kill()
			if failures := check(); failures > 0 {
				t.Errorf("%d commands failed", failures)
			}
			c.wantAll(keys)
			c.want("RPUSH jobs one", "1")
			waiter.expect("[jobs one]")
			last.Restart()
			last.dial().wantAll(keys)
		})
	}
}

func TestAReloadRefusesAShardThatWouldDoHarm(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	startNode(t, f.listed("new=c", "y=big")).command(0, "shard", "rebalance", "--drain", "y")
	n := startNode(t, f.listed("a", "b"))
	keys := variedKeys(300)
	inBulk(n.dial(), "MSET", keys, "v")
	for url, want := range map[string]string{
		f.shards["c"].URL():          "the slot map of another fleet",
		f.shards["a"].URL():          "holds the keys of shard a",
		"redis://" + testenv.Addr(t): "does not answer",
		"redis://" + testenv.StartRedis(t, testenv.RedisOptions{Password: "secret"}).Addr: "needs a password",
	} {
		redis := f.listed("a", "b")
		redis["shards"].(settings)["new"] = url
		n.Configure(configuration(redis))
		wantIn(t, n.reload(), "not reloaded", want)
	}
	n.dial().wantAll(keys)
}

func TestAScanMissesNoKeyWhenAnIdleShardGoes(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	f.fillDirectly("0", bySlots(t, "b", "c"))
	n := startNode(t, f.listed("a", "b", "c"))
	c, seen := n.dial(), map[string]bool{}
	for cursor, removed := "0", false; cursor != "0" || len(seen) == 0; {
		page := c.do("SCAN " + cursor)
		for _, key := range page.Elems[1].Elems {
			seen[key.Text] = true
		}
		cursor = page.Elems[0].Text
		if len(seen) > 0 && !removed {
			n.Configure(configuration(f.listed("b", "c")))
			wantIn(t, n.reload(), "the shards changed")
			removed = true
		}
	}
	if len(seen) != placedKeys {
		t.Errorf("the scan gave %d of %d keys", len(seen), placedKeys)
	}
}
