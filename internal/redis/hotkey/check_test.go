package hotkey_test

import (
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// In each pipeline the hit has another place among the calls that go to Redis.
func TestAHitSeesAWriteWhoseInvalidationIsStillOnItsWay(t *testing.T) {
	for pipeline, want := range map[string]string{
		"GET k":                       "new",
		"GET k; GET k; GET cold":      "new; new; (nil)",
		"GET cold; GET k":             "(nil); new",
		"GET k; GET k; INCR n":        "new; new; 1",
		"GET k; INCR n; GET k":        "new; 1; new",
		"GET cold; GET k; INCR n":     "(nil); new; 1",
		"MGET k k":                    "[new new]",
		"MGET cold k":                 "[(nil) new]",
		"MGET cold k; INCR n; GET k":  "[(nil) new]; 1; new",
		"GET k; MULTI; INCR n; EXEC":  "new; OK; QUEUED; [1]",
		"GET other; GET k; GET other": "(nil); new; (nil)",
	} {
		t.Run(pipeline, func(t *testing.T) {
			r := newRig(t, pinned("k", "other"))
			c := r.dial()
			c.do("SET k old", "OK")
			c.warm("GET other", "(nil)")
			c.warm("GET k", "old")
			c.warm("MGET cold k", "[(nil) old]")
			r.relay.HoldOpen(testenv.ToClient)
			r.redis.Do("SET", "k", "new")
			before := r.redis.Calls("ping") + r.redis.Calls("get") + r.redis.Calls("mget")
			c.send(pipeline)
			r.until("Redis has been asked", func() bool {
				return r.redis.Calls("ping")+r.redis.Calls("get")+r.redis.Calls("mget") > before
			})
			r.relay.Restore()
			c.expect(want)
		})
	}
}

func TestAHitThatAWriteFollowsIsServed(t *testing.T) {
	c := newRig(t, pinned("k")).dial()
	c.warm("GET k", "(nil)")
	before := c.redis.Calls("get")
	c.do("GET k; GET k; INCR n; GET k", "(nil); (nil); 1; (nil)")
	if reads := c.redis.Calls("get") - before; reads != 0 {
		t.Errorf("%d reads reached Redis", reads)
	}
}

func TestAHitSeesAScriptBeforeItThatDoesNotDeclareTheKey(t *testing.T) {
	c := newRig(t, pinned("k")).dial()
	const script = "EVAL return(redis.call('incr','k')) 0"
	c.do("SET k 0", "OK")
	for i := 0; i < 20; i += 2 {
		old, first, second := strconv.Itoa(i), strconv.Itoa(i+1), strconv.Itoa(i+2)
		c.warm("GET k", old)
		c.do("GET k; "+script+"; GET k; "+script+"; GET k",
			strings.Join([]string{old, first, first, second, second}, "; "))
	}
}

func TestOneCheckServesAllWhoWait(t *testing.T) {
	r := newRig(t, pinned("a", "b"))
	clients := make([]client, 40)
	for i := range clients {
		clients[i] = r.dial()
	}
	clients[0].warm("GET a", "(nil)")
	clients[0].warm("GET b", "(nil)")
	pings, gets := r.redis.Calls("ping"), r.redis.Calls("get")
	r.redis.Do("CLIENT", "PAUSE", "500")
	for i, c := range clients {
		c.send([]string{"GET a", "GET b"}[i%2])
	}
	for _, c := range clients {
		c.expect("(nil)")
	}
	// A shard that is only slow keeps its cache.
	pings, gets = r.redis.Calls("ping")-pings, r.redis.Calls("get")-gets
	if pings == 0 || pings > len(clients)/2 || gets != 0 {
		t.Errorf("%d reads cost %d PINGs and %d GETs", len(clients), pings, gets)
	}
}

func TestAStaleKeyNeedsNoRoundTrip(t *testing.T) {
	policy := stale("k", "lock")
	policy.Strict = []string{"lock"}
	c := newRig(t, policy).dial()
	c.warm("GET k", "(nil)")
	c.warm("MGET k k", "[(nil) (nil)]")
	c.relay.Hold(testenv.BothWays)
	c.do("GET k; MGET k k", "(nil); [(nil) (nil)]")
	c.relay.Restore()
	for key, want := range map[string]string{"k": "pinned stale cached", "lock": "pinned strict"} {
		if got := strings.Join(c.stage.Actions(key), " "); got != want {
			t.Errorf("the actions for %s are %q, want %q", key, got, want)
		}
	}

	c.check(c.stage.SetPolicy(pinned("k")))
	c.warm("GET k", "(nil)")
	before := c.redis.Calls("ping")
	c.do("GET k", "(nil)")
	if c.redis.Calls("ping") == before {
		t.Error("a key that has left hot.stale is still served with no check")
	}
}

func TestWithoutTrackingOnlyStaleKeysAreCached(t *testing.T) {
	policy := pinned("k", "link")
	policy.Stale = []string{"link"}
	r := newRig(t, policy)
	r.redis.Do("ACL", "SETUSER", "default", "-client|tracking")
	c := r.dial()
	c.warm("GET link", "(nil)")
	for i := range 20 {
		r.redis.Do("SET", "k", strconv.Itoa(i))
		c.do("GET k", strconv.Itoa(i))
		c.do("GET k; GET k", strconv.Itoa(i)+"; "+strconv.Itoa(i))
	}
	if got := r.totals().Coalesced; got != 20 {
		t.Errorf("%d reads shared a trip, want 20", got)
	}
}

func TestAUserWhoMayNotPingStillHasACache(t *testing.T) {
	r := newRig(t, pinned("k"))
	c := r.dial()
	r.redis.Do("ACL", "SETUSER", "default", "-ping")
	c.warm("GET k", "(nil)")
	r.redis.Do("SET", "k", "v")
	c.do("GET k", "v")
}

// The rig's timeout would give errors, and only after a minute.
func TestReadersOutliveASilentTrackingLink(t *testing.T) {
	c := newRig(t, pinned("k", "j")).dial()
	c.warm("GET k", "(nil)")
	c.relay.HoldReplyTo("PING") // the check
	c.do("GET k", "(nil)")
	c.warm("GET k", "(nil)")
	c.relay.HoldReplyTo("PTTL") // the opening of a view
	c.do("GET j", "(nil)")
	c.redis.Do("SET", "k", "v")
	c.do("GET k", "v")
	c.warm("GET j", "(nil)")
}

func TestAReaderDoesNotWaitForAFillThatIsBehindAWrite(t *testing.T) {
	r := newRig(t, pinned("k"))
	writer, reader := r.dial(), r.dial()
	reader.warm("STRLEN k", "0")
	r.relay.HoldReplyTo("INCR")
	writer.send("EVAL return(redis.call('INCR','n')) 0; GET k") // A script has a link of its own.
	r.until("the fill is on its way back", func() bool { return r.relay.Holding(testenv.ToClient) })
	reader.do("GET k", "(nil)")
	r.relay.Restore()
	writer.expect("1; (nil)")
}
