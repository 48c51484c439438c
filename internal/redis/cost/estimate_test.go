package cost

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const ms = time.Millisecond

var commands = command.NewTable()

// calls returns a shape whose every call took so long on its link.
func calls(name, key string, n int, took, sized time.Duration) *shape {
	return &shape{
		cmd: commands.Lookup([][]byte{[]byte(name)}), keys: []string{key}, notes: n, sent: n,
		least: took, most: took, took: took * time.Duration(n), sized: sized * time.Duration(n),
	}
}

func numbered(shapes ...*shape) map[uint64]*shape {
	byHash := map[uint64]*shape{}
	for i, sh := range shapes {
		byHash[uint64(i)] = sh
	}
	return byHash
}

func wantSpent(t *testing.T, sh *shape, from, to time.Duration) {
	t.Helper()
	if sh.spent < from || sh.spent > to {
		t.Errorf("%s %s was given %v, want %v to %v", sh.cmd.Name, sh.keys, sh.spent, from, to)
	}
}

func TestCallsThatWaitedBehindALargeOneCostNothing(t *testing.T) {
	large := calls("hgetall", "large", 20, 36*ms, 36*ms)
	small, other := calls("hgetall", "small", 20, 30*ms, 0), calls("lrange", "list", 20, 30*ms, 0)
	small.watched, other.watched = true, true // and unlucky every time
	stats := Stats{"hgetall": {40, 700 * ms}, "lrange": {20, ms / 10}}
	estimate(numbered(large, small, other), stats, nil, time.Now())
	wantSpent(t, large, 700*ms, 720*ms)
	wantSpent(t, small, 0, 0)
	wantSpent(t, other, 0, ms/10)
}

func TestASlowScriptIsToldFromThoseThatWaitOnceItIsWatched(t *testing.T) {
	stats := Stats{"evalsha": {5100, 550 * ms}}
	second := func(watched bool) map[uint64]*shape {
		shapes := []*shape{calls("evalsha", "slow", 100, 5*ms, 0), calls("evalsha", "busy", 1000, 5*ms, 0)}
		if watched {
			shapes[0].watched, shapes[1].watched, shapes[1].least = true, true, ms/10
		}
		for i := range 200 {
			shapes = append(shapes, calls("evalsha", fmt.Sprint("rare", i), 1, 4*ms, 0))
		}
		return numbered(shapes...)
	}
	first := second(false)
	leads := estimate(first, stats, nil, time.Now())
	if !leads[0].timed {
		t.Fatal("the slow script is not watched")
	}
	next := second(true)
	estimate(next, stats, leads, time.Now())
	wantSpent(t, next[0], 500*ms, 500*ms)
	for hash, sh := range next {
		wantSpent(t, first[hash], 0, 0)
		if hash > 0 {
			wantSpent(t, sh, 0, 20*ms)
		}
	}
}

func TestSlowCallsOnKeysThatNeverRepeatAreCounted(t *testing.T) {
	var shapes []*shape
	for i := range 100 {
		shapes = append(shapes, calls("zunionstore", fmt.Sprint(i), 1, 6*ms, 0))
	}
	estimate(numbered(shapes...), Stats{"zunionstore": {100, 500 * ms}}, nil, time.Now())
	for _, sh := range shapes {
		wantSpent(t, sh, 5*ms, 5*ms)
	}
}

func TestTheSlowLogNamesAOneOff(t *testing.T) {
	slow, waiter := calls("del", "giant", 1, 300*ms, 0), calls("del", "tiny", 1, 300*ms, 0)
	shapes := numbered(slow, waiter)
	entries := ParseSlowlog(resp.Raw("*2\r\n" +
		"*6\r\n:8\r\n:1700000000\r\n:290000\r\n*2\r\n$3\r\nDEL\r\n$5\r\ngiant\r\n$3\r\na:1\r\n$0\r\n\r\n" +
		"*4\r\n:7\r\n:1700000000\r\n:20000\r\n*2\r\n$3\r\nDEL\r\n$7\r\nsomeone\r\n"))
	if last, found := matchSlowlog(shapes, entries, commands); last != 8 || !found {
		t.Errorf("matched up to %d, %v", last, found)
	}
	estimate(shapes, Stats{"del": {5000, 315 * ms}}, nil, time.Now())
	wantSpent(t, slow, 290*ms, 290*ms)
	wantSpent(t, waiter, 0, 0)
}

func TestNoMoreIsHandedOutThanRedisSpent(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	for range 300 {
		var shapes []*shape
		stat := Stat{Time: upTo(time.Second)}
		for i := range 1 + random.IntN(100) {
			sh := calls("eval", fmt.Sprint(i), 1+random.IntN(50), upTo(50*ms), upTo(9*ms)*time.Duration(random.IntN(2)))
			sh.watched = random.IntN(2) == 0
			shapes, stat.Calls = append(shapes, sh), stat.Calls+int64(sh.sent)
		}
		leads := estimate(numbered(shapes...), Stats{"eval": stat}, nil, time.Now())
		var spent time.Duration
		for _, sh := range shapes {
			wantSpent(t, sh, 0, math.MaxInt64)
			spent += sh.spent
		}
		if spent > stat.Time+stat.Mean() || len(leads) > maxLeads {
			t.Fatalf("%v of %+v was handed out, with %d leads", spent, stat, len(leads))
		}
	}
}

func TestStatsSurviveAReset(t *testing.T) {
	before := StatsOf(client.Info{"cmdstat_get": "calls=900,usec=900", "cmdstat_config|get": "calls=1,usec=10"})
	after := StatsOf(client.Info{
		"cmdstat_get": "calls=5,usec=7", "cmdstat_config|get": "calls=2,usec=30", "cmdstat_config|set": "calls=1,usec=5",
	})
	got := after.Since(before)
	if got["get"] != (Stat{5, 7 * time.Microsecond}) || got["config"] != (Stat{2, 25 * time.Microsecond}) {
		t.Errorf("got %v", got)
	}
}

func TestNodesAddUpTheirOwnCallsButNotWhatRedisToldThem(t *testing.T) {
	node := func(addr string) Report {
		return Report{
			Keys: []Use{{Name: `k\xff`, Shard: "a", Cost: 0.03, Cacheable: 0.03}},
			Commands: []apiv1.CommandLoad{{
				Command: "hgetall", Shard: "a", Cost: 0.5, Traced: 0.125,
				Clients: []apiv1.ClientCost{{RedisClient: apiv1.RedisClient{Addr: addr}, Cost: 0.125}},
			}},
		}
	}
	sum := Sum(node("x:1"), node("y:1"))
	if c := sum.Commands[0]; len(sum.Commands) != 1 || c.Cost != 0.5 || c.Traced != 0.25 || len(c.Clients) != 2 {
		t.Errorf("the commands are %+v", sum.Commands)
	}
	costly := sum.CostlyKeys(nil)
	if !slices.Equal(costly, []string{"k\xff"}) || node("").CostlyKeys(nil) != nil || node("").CostlyKeys(costly) == nil {
		t.Errorf("want the key costly in sum, and on one node only if it was before; got %q", costly)
	}
}

func FuzzServerReplies(f *testing.F) {
	f.Add([]byte("*1\r\n*4\r\n:7\r\n:1\r\n:20000\r\n*3\r\n$4\r\nEVAL\r\n$1\r\nx\r\n$1\r\n9\r\n"))
	f.Fuzz(func(t *testing.T, reply []byte) {
		sh := calls("eval", "k", 1, time.Hour, 0)
		matchSlowlog(numbered(sh), ParseSlowlog(reply), commands)
		if sh.logged > sh.sent || elements(reply) < 0 {
			t.Errorf("one call is in the log %d times, and the reply has %d elements", sh.logged, elements(reply))
		}
	})
}
