package hotkey_test

import (
	"math"
	"strconv"
	"strings"
	"testing"
)

func repeat(commands string, n int) string { return strings.Repeat("; "+commands, n)[2:] }

func TestIncrementsCombine(t *testing.T) {
	r := newRig(t, pinned("n", "h"))
	c := r.dial()
	for _, test := range []struct{ commands, replies, sent string }{
		{"INCR n", "11; 12; 13", "incrby"},
		{"DECRBY n 2", "6; 4; 2", "incrby"},
		{"HINCRBY h f 5", "10; 15; 20", "hincrby"},
		{"INCR n; EXPIRE n 100", "11; 1; 12; 1; 13; 1", "expire"},
		{"MULTI; INCR n; EXPIRE n 100; EXEC",
			"OK; QUEUED; QUEUED; [11 1]; OK; QUEUED; QUEUED; [12 1]; OK; QUEUED; QUEUED; [13 1]", "exec"},
	} {
		start := map[bool]string{true: "9", false: "10"}[strings.Contains(test.commands, "INCR n")]
		c.do("SET n "+start, "OK")
		c.ask(test.commands) // The first goes alone.
		before := r.redis.Calls(test.sent)
		c.do(repeat(test.commands, 3), test.replies)
		if n := r.redis.Calls(test.sent) - before; n != 1 {
			t.Errorf("%s: Redis ran %s %d times", test.commands, test.sent, n)
		}
	}
	if ttl := c.ask("TTL n"); ttl == "-1" {
		t.Error("the counter has no TTL")
	}
}

func TestOnlyTheFirstExpireNXSucceeds(t *testing.T) {
	c := newRig(t, pinned("n")).dial()
	c.do("INCR n", "1")
	c.do(repeat("INCR n; EXPIRE n 100 NX", 3), "2; 1; 3; 0; 4; 0")
	c.do(repeat("INCR n; EXPIRE n 0", 2), "5; 1; 1; 1")
}

func TestOverflowIsExact(t *testing.T) {
	c := newRig(t, pinned("n")).dial()
	top := func(below int64) string { return strconv.FormatInt(math.MaxInt64-below, 10) }
	const overflow = "(error) ERR increment or decrement would overflow"

	c.do("INCR n", "1")
	c.do("SET n "+top(1)+"; INCR n; INCR n; GET n", "OK; "+top(0)+"; "+overflow+"; "+top(0))

	// The stage cannot know of this one, and must take the sum apart again.
	c.do("SET n 0", "OK")
	c.do("INCR n", "1")
	c.redis.Do("SET", "n", top(2))
	c.do(repeat("INCR n", 3), top(1)+"; "+top(0)+"; "+overflow)
}

func TestCombiningKeepsToTheACL(t *testing.T) {
	r := newRig(t, pinned("n"))
	r.redis.Do("ACL", "SETUSER", "up", "on", ">pw", "~*", "+@all", "-incrby", "-decr")
	r.redis.Do("ACL", "SETUSER", "by", "on", ">pw", "~*", "+@all", "-incr")
	up, by := r.dial(), r.dial()
	up.do("AUTH up pw; INCR n", "OK; 1")
	up.do("INCR n; INCR n; GET n", "2; 3; 3")
	r.redis.Do("ACL", "SETUSER", "up", "-multi", "+incrby")
	up.ask("MULTI; INCR n; EXEC")
	if got := up.ask(repeat("MULTI; INCR n; EXEC", 2)); !strings.Contains(got, "; 5; ") ||
		!strings.Contains(got, "; 6; ") {
		t.Errorf("a user without MULTI got %s", got)
	}
	r.redis.Do("SET", "n", "3")
	by.do("AUTH by pw; INCRBY n 1", "OK; 4")
	if got := by.ask("INCRBY n 1; INCR n"); !strings.HasPrefix(got, "5; (error) NOPERM") {
		t.Errorf("a user without INCR got %s", got)
	}
}
