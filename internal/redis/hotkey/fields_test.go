package hotkey_test

import (
	"testing"
	"time"
)

// withLargeHash has a costly hash h, which is too large to be looked through if it were only hot.
func withLargeHash(t *testing.T) client {
	policy := pinned()
	policy.Costly, policy.MaxStale = []string{"h"}, 50*time.Millisecond
	r := newRig(t, policy)
	if _, err := r.redis.Try("HPTTL", "h", "FIELDS", "1", "f"); err != nil {
		t.Skip("this Redis has no field TTLs; make compat runs the test")
	}
	r.redis.Do("EVAL", "for i = 1, 12000 do redis.call('HSET', 'h', i, i) end", "0")
	r.redis.Try("DEBUG", "SET-ACTIVE-EXPIRE", "0") //nolint:errcheck // It only makes the test stricter.
	return r.dial()
}

// readThroughViews reads a field until the cache has served it in several views.
func (c client) readThroughViews() {
	for range 3 {
		fills := c.redis.Calls("hget")
		c.until("a new view", func() bool { return c.ask("HGET h 7") == "7" && c.redis.Calls("hget") > fills })
		hits := c.totals().Cached
		c.until("a hit", func() bool { return c.ask("HGET h 7; HGET h 7") == "7; 7" && c.totals().Cached > hits })
	}
}

func TestALargeHashIsNotLookedThroughIfNoFieldHasATTL(t *testing.T) {
	c := withLargeHash(t)
	c.readThroughViews()
	if looks := c.redis.Calls("hkeys"); looks != 0 {
		t.Errorf("the fields were listed %d times", looks)
	}
}

func TestALargeHashIsLookedThroughOnceForEachChange(t *testing.T) {
	c := withLargeHash(t)
	c.redis.Do("HEXPIRE", "h", "3600", "FIELDS", "1", "9")
	c.readThroughViews()
	if looks := c.redis.Calls("hkeys"); looks != 1 {
		t.Errorf("the fields were listed %d times", looks)
	}

	c.redis.Do("HPEXPIRE", "h", "1500", "FIELDS", "1", "7")
	over := time.Now().Add(1502 * time.Millisecond)
	for gone := false; !gone; {
		late := time.Now().After(over)
		gone = c.ask("HGET h 7") == "(nil)"
		if late && !gone {
			t.Fatal("a field was served past its TTL")
		}
	}
}
