package proxytest

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMoveThereAndBack(t *testing.T) {
	t.Parallel()
	for name, setup := range map[string]struct {
		nodes  int
		hot    settings
		forbid []string
	}{
		"two nodes":                  {2, nil, nil},
		"one node with its cache":    {1, nil, nil},
		"without KILL":               {2, nil, []string{"-@admin", "+acl", "-migrate"}},
		"without any CLIENT command": {2, nil, []string{"-client", "-config", "-memory", "-migrate"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startShards(t)
			for _, redis := range f.shards {
				redis.Do(append([]string{"ACL", "SETUSER", "default"}, setup.forbid...)...)
			}
			n := f.startNodes(setup.nodes, setup.hot).nodes[0]
			c := f.nodes[setup.nodes-1].dial()
			fill(c, "c", 1200)
			fill(c, "c2", 3)
			fill(c, "b", 3) // The random commands may leave it no key of theirs.
			before, neighbour := contents(c, "{c}:*"), contents(c, "{c2}*")
			goesOn, check := writeThrough(t, f.nodes...)

			for _, home := range []string{"big", "b", "a"} {
				req := moveTo("c", home)
				req.Rate = 10_000
				if move := n.move(req); move.Copied < int64(len(before)) || move.Recopied == 0 {
					t.Errorf("there are %d keys and writes go on, but the move is %+v", len(before), move)
				}
				goesOn()
				f.wantOnlyOn("c", home)
				wantSame(t, contents(c, "{c}:*"), before)
			}
			n.move(heatsink.MoveRequest{Kind: apiv1.MoveSpread, Tenant: "b"})
			n.move(heatsink.MoveRequest{Kind: apiv1.MoveRebalance, Drain: []string{"c"}})
			if failures := check(); failures > 0 {
				t.Errorf("%d commands failed", failures)
			}
			wantSame(t, contents(c, "{c2}*"), neighbour)
			f.wantOnlyOn("c", "a")
			drained, acksKey := f.shards["c"], signpostKey+":acks"
			// A node may acknowledge once more before it hears of the switch, and that must expire.
			left := slices.DeleteFunc(drained.Do("KEYS", "*").Elems, func(key testenv.Reply) bool {
				return key.Text == acksKey && drained.Do("TTL", acksKey).Text != "-1"
			})
			if len(left) != 1 || left[0].Text != signpostKey {
				t.Errorf("the drained shard has %.200s", fmt.Sprint(left))
			}
		})
	}
}

func TestMoveCommands(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	// The node begins with two shards, as a node did before moves existed.
	two := testenv.Shards(f.shards["a"].URL(), f.shards["b"].URL())
	n := startNode(t, two, tenantsByTag)
	c := n.dial()
	fill(c, "acme", 300)
	for i := range 300 {
		c.want(fmt.Sprint("SET plain", i, " x"), "OK")
	}
	before := contents(c, "*")
	restart := func(redis settings) {
		n.Configure(configuration(redis, tenantsByTag))
		n.Restart()
		c = n.dial()
		wantSame(t, contents(c, "*"), before)
	}
	want := func(out string, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if !strings.Contains(out, part) {
				t.Fatalf("%q is missing from:\n%s", part, out)
			}
		}
		wantSame(t, contents(c, "*"), before)
	}
	size := func(shard string) string { return f.shards[shard].Do("DBSIZE").Text }
	restart(f.redisSettings(false))

	want(n.command(0, "shard", "rebalance", "--dry-run"), "5,461 slots from a, b to c", "Nothing was changed")
	c.want("SINTER {acme}:set {acme}:none", "[]")
	c.want("EVAL 'return 1' 1 {acme}:set", "1")
	want(n.command(0, "tenant", "spread", "acme", "--dry-run"), "Warning: transactions", "CROSSSLOT", "have run EVAL, SINTER", "NOSCRIPT")
	if size("c") != "1" || f.shards["a"].Do("HGET", signpostKey, "revision").Text != "1" {
		t.Fatal("a dry run wrote to the shards")
	}
	want(n.command(0, "shard", "rebalance"), "Moved")
	want(n.command(0, "shard", "rebalance"), "even already")
	want(n.command(0, "tenant", "spread", "acme"), "Warning", "Moved")
	for _, name := range []string{"a", "b", "c"} {
		if keys := len(f.shards[name].Do("KEYS", "{acme}*").Elems); keys < 70 {
			t.Errorf("shard %s has %d of a spread tenant's 300 keys", name, keys)
		}
	}
	want(n.command(0, "tenant", "move", "acme", "--to", "big", "--json"), `"state":"done"`, `"keys":618`)
	f.wantOnlyOn("acme", "big")
	want(n.command(0, "move", "list"), "move acme", "618/618", "acme    big")
	want(n.command(0, "shard", "rebalance", "--drain", "a"), "from a to b, c")
	want(n.command(1, "shard", "rebalance", "--drain", "big"), `tenant "acme" lives on shard big`)
	want(n.command(2, "tenant", "move", "acme"), "--to")

	// A drained shard can go, and neither a new pattern nor a lost state hides keys.
	redis := f.redisSettings(false)
	delete(redis["shards"].(settings), "a")
	restart(redis)
	wantSame(t, contents(startNode(t, redis, settings{"tenants": settings{"key": "t:<tenant>:*"}}).dial(), "*"), before)
}

func TestMoveRefusals(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1, settings{"tenants": settings{"key": "t:<tenant>:*"}})
	n, c, big := f.nodes[0], f.nodes[0].dial(), f.shards["big"]
	for _, tenant := range []string{"acme", "acme2", "a*", "a[c]me"} {
		for i := range 40 {
			c.want(fmt.Sprintf("SET t:%s:%d x", tenant, i), "OK")
		}
	}
	refused := func(req heatsink.MoveRequest, want string) {
		t.Helper()
		if _, err := n.api().StartMove(t.Context(), req); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", req, err, want)
		}
	}
	refused(moveTo("acm", "big"), `there is no tenant "acm"`)
	refused(moveTo("acm?", "big"), "there is no tenant")
	refused(moveTo("", "big"), "no name")
	refused(moveTo("acme:1", "big"), "no key can belong")
	refused(moveTo("acme", "huge"), `there is no shard "huge"; this node has a, b, big, c`)
	refused(moveTo("acme", ""), "there is no shard")
	refused(heatsink.MoveRequest{Kind: apiv1.MoveSpread, Tenant: "acme"}, "spread already")
	refused(heatsink.MoveRequest{Kind: apiv1.MoveRebalance, Drain: []string{"a", "b", "c"}}, "no shard would be left")

	for _, obstacle := range []struct{ put, remove, want string }{
		{"SET t:acme:stray x", "DEL t:acme:stray", `already holds the key "t:acme:stray"`},
		{"CONFIG SET maxmemory 1000", "CONFIG SET maxmemory 0", "too little memory"},
		{"ACL SETUSER default -restore", "ACL SETUSER default +restore", "refused RESTORE"},
		{"ACL SETUSER default -unlink", "ACL SETUSER default +unlink", "refused UNLINK"},
		{"ACL SETUSER default -watch", "ACL SETUSER default +watch", "refused WATCH"},
		{"SET " + signpostKey + " mine", "DEL " + signpostKey, "WRONGTYPE"},
		{"REPLICAOF 127.0.0.1 " + fmt.Sprint(testenv.Port(t)), "REPLICAOF NO ONE", "is a replica"},
	} {
		big.Do(split(obstacle.put)...)
		refused(moveTo("acme", "big"), obstacle.want)
		big.Do(split(obstacle.remove)...)
	}
	f.shards["a"].Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('f', function() return 1 end)")
	refused(moveTo("acme", "big"), `lacks the function library "lib"`)
	f.shards["a"].Do("FUNCTION", "FLUSH")
	f.shards["a"].Do("CONFIG", "SET", "maxmemory", "1000")
	refused(moveTo("acme", "big"), "shard a is full")
	f.shards["a"].Do("CONFIG", "SET", "maxmemory", "0")
	c.want("SETRANGE t:acme2:huge 34000000 x", "34000001")
	refused(moveTo("acme2", "big"), "--allow-large")
	c.want("DEL t:acme2:huge", "1")
	if got := big.Do("KEYS", "*").String(); got != "[]" && got != "["+signpostKey+"]" {
		t.Fatalf("refused moves left %s on the target", got)
	}

	// Other keys wait their turn, and the same keys are refused.
	first := f.stopAt(whileCopying, moveTo("acme", "big"), "a")
	refused(moveTo("acme", "a"), "is under way")
	refused(heatsink.MoveRequest{Kind: apiv1.MoveRebalance}, "is under way")
	second := n.startMove(moveTo("a*", "big"))
	f.goOn()
	n.wantEnd(first, apiv1.MoveDone)
	n.wantEnd(second, apiv1.MoveDone)
	if got := big.Do("DBSIZE").Text; got != "81" || len(big.Do("KEYS", `t:a\*:*`).Elems) != 40 {
		t.Errorf("the target has %s keys, want 40 of each tenant and the signpost", got)
	}
	refused(moveTo("acme", "big"), "on shard big already")
	if _, err := n.api().AbortMove(t.Context(), first); err == nil || !strings.Contains(err.Error(), "has switched") {
		t.Errorf("aborting a move that is done: %v", err)
	}
}

var newerRedis = flag.String("newer-redis", "", "a server `program` whose DUMP the usual one cannot read")

func TestMoveOnlyToAServerThatReadsTheKeys(t *testing.T) {
	if *newerRedis == "" {
		t.Skip("it needs -newer-redis; make compat runs it")
	}
	older := testenv.StartRedis(t)
	t.Setenv("HEATSINK_REDIS_SERVER", *newerRedis)
	n := startNode(t, settings{"shards": settings{"old": older.URL()}, "dedicated": settings{"new": testenv.StartRedis(t).URL()}}, tenantsByTag)
	c := n.dial()
	fill(c, "c", 3)
	n.move(moveTo("c", "new"))
	if out := n.command(1, "tenant", "move", "c", "--to", "old"); !strings.Contains(out, "cannot read the keys of shard new") {
		t.Errorf("a move to an older server: %s", out)
	}
	c.want("LRANGE {c}:list 0 -1", "[1 2 3]")
	c.want("XPENDING {c}:stream g", "[1 *")
}

func TestMoveNeedsStandaloneShards(t *testing.T) {
	t.Parallel()
	n := startNode(t, testenv.StartCluster(t).Settings(), tenantsByTag)
	for _, args := range [][]string{{"tenant", "move", "c", "--to", "a"}, {"tenant", "spread", "c"}, {"shard", "rebalance"}} {
		if out := n.command(1, args...); !strings.Contains(out, "redis-cli --cluster") {
			t.Errorf("%q on a Cluster: %s", args, out)
		}
	}
}

func TestClientsAcrossAMove(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n, c := f.nodes[0], f.nodes[0].dial()
	fill(c, "c", 5)
	c.want("MSET {c}hot old {c}watched 1 {c}gone 1 {c}{x}near 1", "OK")
	c.warm(f.shards["b"], "GET {c}hot", "old")
	sha := c.do("SCRIPT LOAD 'return redis.call(\"INCR\", KEYS[1])'").Text

	popper, reader, watcher, queuer, tracker := n.dial(), n.dial(), n.dial(), n.dial(), n.dial()
	popper.send("BLPOP {c}queue 0")
	reader.send("XREAD BLOCK 0 STREAMS {c}:stream $")
	neighbour := "{" + tagOn(t, c, f.shards["b"]) + "}k"
	other := n.dial()
	other.send("BLPOP " + neighbour + "queue 0")
	await(t, "the clients to block", func() bool { return f.shards["b"].Do("INFO", "clients").Field("blocked_clients") == "3" })
	watcher.want("WATCH {c}watched", "OK")
	queuer.want("MULTI", "OK")
	queuer.want("INCR {c}first", "QUEUED")
	tracker.want("HELLO 3", "[server *")
	tracker.want("CLIENT SETNAME mine", "OK")
	tracker.want("CLIENT TRACKING ON", "OK")
	tracker.want("GET {c}missing", "(nil)")
	if about := tracker.do("CLIENT INFO").Text; !strings.Contains(about, " name=mine ") {
		t.Errorf("a client sees its name as %s", about)
	}
	cursor := c.do("SCAN 0 COUNT 1000").Elems[0].Text // Shard a is done.

	id := f.stopAt(whileHolding, moveTo("c", "a"), "b")
	c.want("SET "+neighbour+" stays", "OK")
	pipeliner, splitter := n.dial(), n.dial()
	pipeliner.send("EVALSHA "+sha+" 1 {c}n", "XADD {c}:stream 9-1 f v", "SET "+neighbour+"2 x", "GET {c}n", "SET {c}hot new")
	splitter.send("MGET {c}gone "+neighbour, "DEL {c}gone "+neighbour, "SET "+neighbour+" last", "RENAME {c}{x}near "+neighbour)
	if seen := c.do("KEYS {c}:list").String(); seen != "[{c}:list]" {
		t.Errorf("during a move, KEYS gives %s", seen)
	}
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)

	pipeliner.expect("1", "9-1", "OK", "1", "OK")
	splitter.expect("[1 stays]", "2", "OK", "(error) CROSSSLOT*")
	c.want("MGET {c}hot "+neighbour, "[new last]")
	reader.expect("[[{c}:stream [[9-1 [f v]]]]]")
	c.want("RPUSH {c}queue job", "1")
	popper.expect("[{c}queue job]")
	c.want("RPUSH "+neighbour+"queue job", "1")
	other.expect("[" + neighbour + "queue job]")
	c.want("SET {c}watched 2", "OK")
	watcher.send("MULTI", "SET {c}watched 3", "EXEC")
	watcher.expect("OK", "QUEUED", "(nil)")
	queuer.want("INCR {c}second", "QUEUED")
	queuer.want("EXEC", "[1 1]")
	tracker.expect("[invalidate (nil)]")
	var found []string
	for cursor != "0" {
		page := c.do("SCAN " + cursor + " COUNT 1000")
		cursor, found = page.Elems[0].Text, append(found, page.Elems[1].String())
	}
	if !strings.Contains(fmt.Sprint(found), "{c}:list") {
		t.Errorf("a scan across the switch missed keys: %v", found)
	}
	f.wantOnlyOn("c", "a")

	// Redis reports no change to a consumer group.
	id = f.stopAt(whileReady, moveTo("c", "big"), "a")
	c.want("XACK {c}:stream g 1-1", "1")
	waiter, began := n.dial(), time.Now()
	waiter.send("BLPOP {c}never 0.3")
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	c.want("XPENDING {c}:stream g", "[0 *")
	if waiter.expect("(nil)"); time.Since(began) < 290*time.Millisecond {
		t.Error("a blocked command gave up early")
	}
}

// tagOn returns a tag, other than a tenant's that tests move, whose keys are on the shard.
func tagOn(t *testing.T, c *client, shard *testenv.Redis) string {
	t.Helper()
	for i := 0; ; i++ {
		key := fmt.Sprintf("{n%d}", i)
		c.want("SET "+key+" x", "OK")
		there := shard.Do("EXISTS", key).Text == "1"
		if c.want("DEL "+key, "1"); there {
			return strings.Trim(key, "{}")
		}
	}
}

func TestSignpostIsHiddenAndKept(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n, c := f.nodes[0], f.nodes[0].dial()
	c.want("SET {c}k v", "OK")
	n.move(moveTo("c", "big"))
	signposted := func() bool {
		return !slices.ContainsFunc([]string{"a", "b", "c", "big"}, func(name string) bool { return f.shards[name].Do("EXISTS", signpostKey).Text != "1" })
	}
	await(t, "every shard to have a signpost", signposted)
	c.want("KEYS *", "[{c}k]")
	c.want("DBSIZE", "1")
	for _, command := range []string{"HGETALL " + signpostKey, "DEL {c}none " + signpostKey, "SET " + signpostKey + ":acks x", "EVAL 'return 1' 1 " + signpostKey} {
		c.want(command, "(error) ERR heatsink: the key "+signpostKey+"*")
	}
	c.send("MULTI", "DEL "+signpostKey, "EXEC", "GET "+signpostKey+"s")
	if c.expect("OK", "QUEUED", "[(error) ERR heatsink: the key*", "(nil)"); !signposted() {
		t.Fatal("a client removed a signpost")
	}
	for range 20 {
		c.want("RANDOMKEY", "{c}k")
	}
	for cursor := ""; cursor != "0"; {
		page := c.do("SCAN 0" + cursor)
		if cursor = page.Elems[0].Text; strings.Contains(page.String(), signpostKey) {
			t.Errorf("SCAN gives %v", page)
		}
	}

	c.want("ACL SETUSER app on >pw ~{* +@all", "OK")
	limited := n.dial()
	limited.want("AUTH app pw", "OK")
	for _, who := range []*client{c, limited} {
		for _, command := range []string{"FLUSHALL", "FLUSHDB ASYNC", "SELECT 3", "FLUSHALL SYNC", "SELECT 0"} {
			if who.want(command, "OK"); !signposted() {
				t.Fatalf("%s removed a signpost", command)
			}
		}
	}
	c.want("FLUSHALL wrong", "(error) ERR syntax error")
	c.want("SWAPDB 0 3", "OK")
	for _, db := range filledDatabases {
		c.send("SELECT "+db, "DBSIZE", "RANDOMKEY", "KEYS *")
		c.expect("OK", "0", "(nil)", "[]")
	}
	f.shards["b"].Do("FLUSHALL")
	await(t, "the node to mend a signpost that was flushed behind its back", signposted)

	// What a flush or a swap does during a move must not be undone by it.
	c.want("SELECT 0", "OK")
	for home, from := "a", "big"; home != ""; home, from = map[string]string{"a": "big"}[home], home {
		fill(c, "c", 3)
		id := f.stopAt(whileReady, moveTo("c", home), from)
		c.want(map[string]string{"a": "FLUSHDB", "big": "SWAPDB 3 5"}[home], "OK")
		c.want("SET {c}after x", "OK")
		want := contents(c, "*")
		f.goOn()
		n.wantEnd(id, apiv1.MoveDone)
		wantSame(t, contents(c, "*"), want)
		c.want("FLUSHALL", "OK")
	}
}
