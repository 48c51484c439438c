package proxy_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

// counted describes the series, such as "s0 read 3 redis=1".
func (r *rig) counted() string {
	var lines []string
	for _, s := range r.server.Series() {
		line := fmt.Sprint(s.Shard, " ", s.Kind, " ", s.Count)
		for _, cause := range slices.Sorted(maps.Keys(s.Errors)) {
			if s.Errors[cause] > 0 {
				line += fmt.Sprintf(" %s=%d", cause, s.Errors[cause])
			}
		}
		lines = append(lines, line)
	}
	slices.Sort(lines)
	return strings.Join(lines, "; ")
}

func (r *rig) expectCounted(want string) {
	r.t.Helper()
	if got := r.counted(); got != want {
		r.t.Errorf("counted %s\nwant    %s", got, want)
	}
}

func TestRequestsAreCountedByKindAndCause(t *testing.T) {
	r := newRig(t, 1)
	c := r.dial()
	c.do("SET k v; GET k; LLEN k; GET k; EVAL return(1) 0; PING", "OK; v; (error) WRONGTYPE*; v; 1; PONG")
	c.do("BLPOP q 0.06", "(nil)")
	c.do("AUTH nobody secret", "(error) WRONGPASS*")
	r.expectCounted("s0 blocking 1; s0 other 1 auth=1; s0 read 4 redis=1; s0 script 1; s0 write 1")
	for _, s := range r.server.Series() {
		if s.Kind == "blocking" && (s.Seconds < 0.05 || s.Within[0.05] != 0 || len(s.Within) != 16) {
			t.Errorf("a wait of 60 ms was counted as %+v", s)
		}
	}
}

func TestADeadShardsErrorsAreItsOwn(t *testing.T) {
	r := newRig(t, 2)
	c := r.dial()
	c.do("RENAME a b", "(error) CROSSSLOT*")
	c.do("MGET a b", "[(nil) (nil)]")
	r.expectCounted("s0 read 1; s1 read 1; s1 write 1 rejected=1")
	r.shards[1].Kill()
	c.do("GET a; GET b", "(error) ERR heatsink: shard s1 is unreachable*; (nil)")
	r.expectCounted("s0 read 2; s1 read 2 unreachable=1; s1 write 1 rejected=1")
}

func TestErrorsBeforeSigningInAreCounted(t *testing.T) {
	r := newRig(t, 1)
	r.shards[0].Kill()
	r.dial().do("GET a; SET a 1", "(error) ERR heatsink*; (error) ERR heatsink*")
	r.expectCounted("s0 read 1 unreachable=1; s0 write 1 unreachable=1")
}
