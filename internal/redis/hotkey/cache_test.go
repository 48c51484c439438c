package hotkey_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/hotkey"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAKeyThatTurnsHotIsCached(t *testing.T) {
	c := newRig(t, hotkey.Policy{Threshold: 2}).dial()
	c.do("ZADD board 1 a 2 b", "2")
	c.warm("ZREVRANGE board 0 99 WITHSCORES", "[b 2 a 1]")
	c.warm("GET missing", "(nil)")
	if actions := c.stage.Actions("missing"); !slices.Contains(actions, "cached") {
		t.Errorf("actions are %q", actions)
	}
}

func TestEveryKindOfWriteEndsAView(t *testing.T) {
	c := newRig(t, stale("k")).dial()
	// With invalidations held back, only the stage's own care can keep reads right.
	c.redis.Do("ACL", "SETUSER", "default", "-client|tracking")
	for _, w := range []struct{ write, reply, value string }{
		{"SET k 2", "OK", "2"},
		{"MSET j 0 k 2", "OK", "2"},
		{"MULTI; INCR k; EXEC", "OK; QUEUED; [2]", "2"},
		{"EVAL return(redis.call('incr',KEYS[1])) 1 k", "2", "2"},
		{"RENAME k j", "OK", "(nil)"},
		{"MOVE k 2", "1", "(nil)"},
		{"SWAPDB 0 1", "OK", "(nil)"},
		{"FLUSHALL", "OK", "(nil)"},
	} {
		c.do("SET k 1", "OK")
		c.warm("GET k", "1")
		c.do(w.write+"; GET k", w.reply+"; "+w.value)
		c.do("GET k", w.value)
	}
}

func TestEntriesAreKeptApart(t *testing.T) {
	r := newRig(t, pinned("k"))
	r.redis.Do("ACL", "SETUSER", "other", "on", ">pw", "+@all", "~other:*")
	two, three, db, other := r.dial(), r.dial(), r.dial(), r.dial()
	three.ask("HELLO 3")
	db.do("SELECT 1", "OK")
	other.do("AUTH other pw", "OK")
	two.do("ZADD k 1 a", "1")
	two.warm("ZRANGE k 0 -1 WITHSCORES", "[a 1]")
	three.warm("ZRANGE k 0 -1 WITHSCORES", "[[a 1]]")
	db.warm("ZRANGE k 0 -1 WITHSCORES", "[]")
	if got := other.ask("ZRANGE k 0 -1 WITHSCORES"); !strings.Contains(got, "NOPERM") {
		t.Errorf("a user without the key got %s", got)
	}
	two.warm("MGET k j", "[(nil) (nil)]")
	if got := two.ask("GET k"); !strings.Contains(got, "WRONGTYPE") {
		t.Errorf("GET got MGET's %s", got)
	}
}

func TestSomeReadsAlwaysReachRedis(t *testing.T) {
	policy := pinned("k", "lock:1", "out:1")
	policy.Strict, policy.Exclude = []string{"lock:*"}, []string{"out:*"}
	r := newRig(t, policy)
	r.dial().warm("GET k", "(nil)")
	for _, commands := range []string{
		"MULTI; GET k; EXEC", "WATCH k; GET k", "CLIENT TRACKING ON; GET k", "GET lock:1", "GET out:1", "PTTL k",
	} {
		c, before := r.dial(), r.totals().Cached
		for range 5 {
			c.ask(commands)
		}
		if r.totals().Cached != before {
			t.Errorf("%s was answered from the cache", commands)
		}
	}
}

func TestHotKeysInsideMGET(t *testing.T) {
	c := newRig(t, pinned("h1", "h2")).dial()
	c.do("MSET h1 1 h2 2 a A b B", "OK")
	c.until("both are cached", func() bool {
		before := c.totals().Cached
		c.do("MGET a h1 b h2", "[A 1 B 2]")
		return c.totals().Cached == before+2
	})
	c.do("MGET h2 h1 h2; MGET h1 nil a; MGET a b h2", "[2 1 2]; [1 (nil) A]; [A B 2]")
	before := c.redis.Calls("mget")
	c.do("MGET h1 h2", "[1 2]")
	if c.redis.Calls("mget") != before {
		t.Error("an MGET of cached keys reached Redis")
	}
	c.do("SET h1 9; MGET h2 h1 a", "OK; [2 9 A]")
}

func TestIdenticalReadsInFlightBecomeOne(t *testing.T) {
	r := newRig(t, pinned("k"))
	clients := make([]client, 20)
	for i := range clients {
		clients[i] = r.dial()
	}
	clients[0].warm("EXISTS k", "0")
	r.relay.Hold(testenv.ToClient)
	for _, c := range clients {
		c.send("GET k")
	}
	r.until("Redis has answered", func() bool { return r.relay.Holding(testenv.ToClient) })
	r.relay.Restore()
	for _, c := range clients {
		c.expect("(nil)")
	}
	if n := r.redis.Calls("get"); n > 2 {
		t.Errorf("%d reads reached Redis", n)
	}
}

// The hit cannot be repeated, since a write follows it; so the other client's write must wait.
func TestAWriteWaitsForAHitThatIsBehindOtherCommands(t *testing.T) {
	r := newRig(t, stale("data"))
	reader, writer := r.dial(), r.dial()
	reader.warm("GET data", "(nil)")
	r.relay.HoldOpen(testenv.ToServer)
	reader.send("GET flag; GET data; INCR n")
	r.until("the reader's commands are on their way", func() bool { return r.relay.Holding(testenv.ToServer) })

	writer.do("SELECT 1", "OK") // This gives it a link that is not held.
	writer.send("COPY nothing data DB 0")
	r.until("the write has been admitted", func() bool { return r.totals().CacheBytes == 0 })
	for range 20 {
		if r.redis.Calls("copy") > 0 {
			t.Fatal("the write overtook the hit")
		}
	}
	r.relay.Restore()
	reader.expect("(nil); (nil); 1")
	writer.expect("0")
}

func TestAHitBehindOtherReadsSeesAWriteThatBypassedTheNode(t *testing.T) {
	r := newRig(t, pinned("data"))
	c := r.dial()
	for i := range 20 {
		old, value := c.ask("GET data"), strconv.Itoa(i)
		c.warm("GET data", old)
		r.relay.HoldOpen(testenv.ToServer)
		c.send("GET flag; GET data")
		r.until("the read is on its way", func() bool { return r.relay.Holding(testenv.ToServer) })
		r.redis.Do("MSET", "data", value, "flag", value)
		r.relay.Restore()
		c.expect(value + "; " + value)
	}
}

func TestTheCacheIsBounded(t *testing.T) {
	policy := pinned("k")
	policy.CacheBytes = 64 << 10
	c := newRig(t, policy).dial()
	c.do("SETRANGE k 9999 x", "10000")
	c.warm("STRLEN k", "10000")
	for i := range 50 {
		c.ask("GETRANGE k " + strconv.Itoa(i) + " -1")
	}
	if held := c.totals().CacheBytes; held > policy.CacheBytes || held < policy.CacheBytes/2 {
		t.Errorf("the cache holds %d bytes", held)
	}
	c.do("DEL k", "1")
	if held := c.totals().CacheBytes; held != 0 {
		t.Errorf("%d bytes are left", held)
	}
}

func TestAFieldIsNotServedPastItsTTL(t *testing.T) {
	c := newRig(t, pinned("h")).dial()
	c.do("HSET h kept 1 brief 2", "2")
	c.redis.Try("DEBUG", "SET-ACTIVE-EXPIRE", "0") //nolint:errcheck // It only makes the test stricter.
	if strings.Contains(c.ask("HPEXPIRE h 300 FIELDS 1 brief"), "unknown command") {
		t.Skip("this server has no TTLs on fields")
	}
	c.ask("HGET h brief")
	c.ask("HGET h brief")
	c.until("the field has expired", func() bool {
		return c.redis.Do("HPTTL", "h", "FIELDS", "1", "brief").String() == "[-2]"
	})
	c.do("HGET h brief", "(nil)")
}

func TestObserveChangesNothing(t *testing.T) {
	policy := pinned("k", "n")
	policy.Observe = true
	c := newRig(t, policy).dial()
	for range 10 {
		c.ask("GET k; INCR n; INCR n")
	}
	calls := c.redis.Calls
	if calls("get") != 10 || calls("incr") != 20 || calls("incrby")+calls("pttl") != 0 {
		t.Errorf("Redis saw %s", c.redis.Do("INFO", "commandstats").Text)
	}
	// Nine reads would have been hits, and nine pairs of increments would have been combined.
	if got := c.totals(); got.WouldSave != 18 || got.Cached+got.Coalesced+got.Combined != 0 {
		t.Errorf("totals are %+v", got)
	}
}

func TestAPolicyTakesEffectAtOnce(t *testing.T) {
	c := newRig(t, pinned("k")).dial()
	for want, change := range map[string]func(*hotkey.Policy){
		"pinned bypassed": func(p *hotkey.Policy) { p.Bypass = true },
		"pinned excluded": func(p *hotkey.Policy) { p.Exclude = []string{"?"} },
		"": func(p *hotkey.Policy) {
			p.Pinned, p.HotElsewhere, p.Allow = nil, []string{"k"}, []string{"j*"}
		},
	} {
		policy := pinned("k")
		c.check(c.stage.SetPolicy(policy))
		c.warm("GET k", "(nil)")
		change(&policy)
		c.check(c.stage.SetPolicy(policy))
		before := c.redis.Calls("get")
		c.do("GET k; GET k", "(nil); (nil)")
		if got := strings.Join(c.stage.Actions("k"), " "); got != want || c.redis.Calls("get") != before+2 {
			t.Errorf("actions are %q, want %q; %d reads reached Redis", got, want, c.redis.Calls("get")-before)
		}
	}
}

func TestMGetCopiesOnlySoMuchFromTheCache(t *testing.T) {
	r := newRig(t, pinned("big"))
	c, value := r.dial(), strings.Repeat("v", 600<<10)
	c.do("SET big "+value, "OK")
	c.warm("MGET big none", "["+value+" (nil)]")
	before := r.redis.Do("INFO", "stats").Field("keyspace_hits")
	c.do(repeat("MGET big none", 4), repeat("["+value+" (nil)]", 4))
	if r.redis.Do("INFO", "stats").Field("keyspace_hits") == before {
		t.Error("every copy of the value came from the cache")
	}
}

func TestFieldsOfABusyHashAreLookedAtSparingly(t *testing.T) {
	r := newRig(t, pinned("h"))
	if _, err := r.redis.Try("HPTTL", "h", "FIELDS", "1", "f"); err != nil {
		t.Skip("this Redis has no field TTLs; make compat runs the test")
	}
	const fields = 5000 // a quarter of a second between looks
	r.redis.Do("EVAL", "for i = 1, ARGV[1] do redis.call('HSET', 'h', i, i) end", "0", strconv.Itoa(fields))
	r.redis.Do("HEXPIRE", "h", "3600", "FIELDS", "1", "9")
	c, start := r.dial(), time.Now()
	for range 200 {
		c.do("HSET h 1 1", "0")
		c.do("HGET h 2", "2")
		c.do("HGET h 2", "2")
	}
	if looks, most := r.redis.Calls("hkeys"), 1+int(time.Since(start)/(250*time.Millisecond)); looks == 0 ||
		looks > most {
		t.Errorf("the fields were listed %d times, want 1 to %d", looks, most)
	}
}
