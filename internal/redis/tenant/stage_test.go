package tenant

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
	"github.com/heatsink/heatsink/test/testenv"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newStage(t *testing.T, wait time.Duration) *Stage {
	key, err := tenantkey.Parse("t:<tenant>:*")
	must(t, err)
	s, err := New(Options{Key: key, Wait: wait, Shell: func(_ []byte, shard string) string { return "of-" + shard }})
	must(t, err)
	return s
}

// twoShards returns shards a and b. The tag {b} is on a, and {a} on b.
func twoShards(t *testing.T) *backend.Backend {
	b, err := backend.Open(t.Context(), backend.Options{
		Shards:  map[string]string{"a": testenv.StartRedis(t).URL(), "b": testenv.StartRedis(t).URL()},
		Timeout: testenv.Patience,
	})
	must(t, err)
	t.Cleanup(b.Close)
	return b
}

func serve(t *testing.T, b *backend.Backend, s *Stage) (addr string) {
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	server, served := proxy.New(proxy.Options{Backend: b, Stages: []call.Stage{s}}), make(chan error, 1)
	go func() { served <- server.Serve(ln) }()
	t.Cleanup(func() { must(t, errors.Join(server.Shutdown(context.Background()), <-served)) })
	return ln.Addr().String()
}

// ask sends commands separated by "; " in one write, and gives a refusal as CAPPED.
func ask(t *testing.T, conn *testenv.RedisConn, commands string) string {
	t.Helper()
	var all [][]string
	for line := range strings.SplitSeq(commands, "; ") {
		all = append(all, strings.Fields(line))
	}
	must(t, conn.Send(all...))
	replies := make([]string, len(all))
	for i := range replies {
		reply, err := conn.Receive()
		must(t, err)
		replies[i] = reply.String()
		if strings.HasPrefix(reply.Text, "CAPPED ") {
			replies[i] = "CAPPED"
		}
	}
	return strings.Join(replies, "; ")
}

// once is a rate that admits one request, and then none within a test's time.
const once = 1.0 / 3600

func TestCaps(t *testing.T) {
	b, s := twoShards(t), newStage(t, time.Millisecond)
	addr := serve(t, b, s)
	for name, steps := range map[string][]string{
		"only the tenant's keys are refused": {
			"SET t:acme:k 1; SET t:acme:k 2; SET t:acme2:k 3; SET t:acm:k 4; SET acme 5; PUBLISH t:acme:news x; PING",
			"OK; CAPPED; OK; OK; OK; 0; PONG",
			"uncap", "", "GET t:acme:k", "1",
		},
		"a name is no pattern": {"GET t:a*:k; GET t:a*:k; GET t:ab:k; GET t:ab:k", "(nil); CAPPED; (nil); (nil)"},
		"a transaction is admitted whole": {
			"MULTI; INCR t:acme:n; INCR t:acme:n; INCR t:acme:n; EXEC; GET t:acme:n",
			"OK; QUEUED; QUEUED; QUEUED; [1 2 3]; CAPPED",
		},
		"a transaction is refused whole": {
			"GET t:acme:k; MULTI; SET t:other:{a} 1; SET t:acme:{a} 1; EXEC; MULTI; GET t:other:{a}; EXEC",
			"(nil); OK; QUEUED; QUEUED; CAPPED; OK; QUEUED; [(nil)]",
			"MULTI", "OK", "SET t:other:{a} 1", "QUEUED", "SET t:acme:{a} 1", "QUEUED", "EXEC", "CAPPED",
			"GET t:other:{a}", "(nil)",
		},
		"WATCH is never refused, and a refused EXEC ends it": {
			"GET t:acme:{a}; WATCH t:acme:{a} w{a}; MULTI; SET t:acme:{a} 1; EXEC", "(nil); OK; OK; QUEUED; CAPPED",
			"SET w{a} 1; MULTI; GET w{a}; EXEC", "OK; OK; QUEUED; [1]",
		},
		"a command over two shards is admitted or refused whole": {
			"MSET t:acme:{a} 1 t:acme:{b} 1; MSET x{a} 2 t:acme:{b} 2; MGET x{a}", "OK; CAPPED; [(nil)]", "uncap", "",
			"MGET t:acme:{a} t:acme:{b}", "[1 1]",
		},
		"one tenant's refusal costs another nothing": {"GET t:acme:k; MGET t:a*:k t:acme:k; GET t:a*:k",
			"(nil); CAPPED; (nil)"},
		"scripts and blocking commands count": {"EVAL return(1) 1 t:acme:k", "1", "BLPOP t:acme:list 0",
			"CAPPED"},
	} {
		t.Run(name, func(t *testing.T) {
			conn := testenv.DialRedis(t, addr)
			ask(t, conn, "FLUSHALL")
			s.SetCaps(time.Now(), []Cap{{name, "acme", once}, {name + "*", "a*", once}})
			for i := 0; i < len(steps); i += 2 {
				if steps[i] == "uncap" {
					s.SetCaps(time.Now(), nil)
				} else if got := ask(t, conn, steps[i]); got != steps[i+1] {
					t.Errorf("%s\n got %s\nwant %s", steps[i], got, steps[i+1])
				}
			}
		})
	}

	t.Run("neighbours do not wait behind a request that does", func(t *testing.T) {
		s := newStage(t, 2*time.Hour)
		addr := serve(t, b, s)
		s.SetCaps(time.Now(), []Cap{{"id", "acme", once}})
		capped, neighbour := testenv.DialRedis(t, addr), testenv.DialRedis(t, addr)
		ask(t, capped, "SET t:acme:{a} 1")
		must(t, capped.Send([]string{"SET", "t:acme:{a}", "2"}))
		testenv.Eventually(t, "the request to wait", func() error {
			if delayed, _ := s.Totals(); delayed != 1 {
				return fmt.Errorf("%d are delayed", delayed)
			}
			return nil
		})
		if got := ask(t, neighbour, "SET t:other:{a} 1; GET t:other:{a}"); got != "OK; 1" {
			t.Error(got)
		}
	})

	t.Run("keys are counted on their shards, and refusals are not", func(t *testing.T) {
		s := newStage(t, time.Millisecond)
		conn := testenv.DialRedis(t, serve(t, b, s))
		testenv.Eventually(t, "one second's ranking", func() error {
			caps := []Cap{{time.Now().String(), "\xff", once}}
			s.SetCaps(time.Now(), caps)
			ask(t, conn, "MGET t:acme:{a}1 t:acme:{a}2 t:acme:{b}; GET plain{a}; SET t:\xff:{a} 1; GET t:\xff:{a}; "+
				"GET t:\xff:{a}")
			var got []string
			for _, row := range s.Report(time.Now(), "a", "b").Rank(caps, "requests").Tenants {
				got = append(got, fmt.Sprintf("%s %.1f capped=%t", row.Tenant, row.Share, row.Cap != nil))
				for _, part := range row.Shards {
					got = append(got, fmt.Sprintf("%s %.2f", part.Name, part.Share))
				}
			}
			text := strings.Join(got, ", ")
			if text != `acme 0.6 capped=false, a 1.00, b 0.50, \xff 0.2 capped=true, b 0.25` {
				return errors.New(text)
			}
			return nil
		})
	})
}

func TestBigTenantsStandOutAmongAMillionInFixedMemory(t *testing.T) {
	shards, s := twoShards(t).Topology().Shards, newStage(t, 0)
	random, now := rand.New(rand.NewPCG(5, 6)), time.Now()
	batch := &call.Batch{}
	for i := range 16 {
		c := &call.Call{Index: i, Cmd: new(command.Info), Keys: []int{0}, Args: make([][]byte, 1)}
		c.Outcome = backend.Replied
		batch.Calls = append(batch.Calls, c)
	}
	// A second has 160,000 requests, so they are sampled. Every fourth is big's, which a fixed stride would miscount.
	second := func() {
		for range 10_000 {
			for i, c := range batch.Calls {
				c.Shard, c.Args[0] = shards[random.IntN(2)], fmt.Appendf(c.Args[0][:0], "t:%d:k", random.IntN(1e6))
				if i%4 == 0 {
					c.Shard, c.Args[0] = shards[0], append(c.Args[0][:0], "t:big:k"...)
				}
			}
			now = now.Add(100 * time.Microsecond)
			batch.Now = now
			s.Admit(t.Context(), batch)
			s.Settle(t.Context(), batch)
		}
		s.Tick(now)
	}
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	s.Tick(now)
	second()
	before := heap()
	second()
	second()
	if grown := heap() - before; grown > 4<<20 {
		t.Errorf("the heap grew by %d bytes", grown)
	}

	report := s.Report(now, "a", "b")
	list := Sum(report, report.Head()).Rank(nil, "share")
	near := func(got, want float64) bool { return math.Abs(got/want-1) < 0.15 } // six times the error of sampling
	top := list.Tenants[0]
	if top.Tenant != "big" || !near(top.Requests, 80_000) || !near(top.Share, 0.25) || !near(top.Shards[0].Share, 0.4) {
		t.Errorf("over two such nodes, the first is %+v", top)
	}
	const span = 10.5 // the window, and the slice that is filling
	total, tenants := report.InShell("of-a")
	if !near(total, 300_000/span) || !near(tenants["big"], 120_000/span) || s.meter.stride.Load() < 8 {
		t.Errorf("after three of ten seconds the shell has %v, of which big has %v, at a stride of %d", total,
			tenants["big"], s.meter.stride.Load())
	}
}

func TestSamplingIsByKeysAndSparesLargeCalls(t *testing.T) {
	shard, s, now := twoShards(t).Topology().Shards[0], newStage(t, 0), time.Now()
	callOf := func(tenant string, keys, replyBytes int) *call.Call {
		c := &call.Call{Cmd: new(command.Info), Shard: shard}
		for i := range keys {
			c.Keys, c.Args = append(c.Keys, i), append(c.Args, []byte("t:"+tenant+":k"))
		}
		c.Outcome, c.Reply = backend.Replied, make([]byte, replyBytes)
		return c
	}
	// Few commands, of 1,000 keys between them. Once a second comes one huge reply.
	calls := []*call.Call{callOf("wide", 697, 0), callOf("", 0, 0), callOf("narrow", 303, 0)}
	huge := callOf("heavy", 1, 1<<20)
	s.Tick(now)
	for range 3 {
		for i := range 1000 {
			now = now.Add(time.Millisecond)
			s.meter.record(calls, now)
			if i == 500 {
				s.meter.record([]*call.Call{huge}, now)
			}
		}
		s.Tick(now)
	}
	if stride := s.meter.stride.Load(); stride < 45 {
		t.Errorf("of a million keys a second, one in %d is counted", stride)
	}
	near := func(got, want float64) bool { return math.Abs(got/want-1) < 0.1 }
	rows := s.Report(now, "a", "b").Rank(nil, "requests").Tenants
	if len(rows) != 3 || !near(rows[0].Requests, 697_000) || !near(rows[1].Requests, 303_000) ||
		!near(rows[2].Bytes, 1<<20) {
		t.Errorf("got %+v", rows)
	}
}

func TestABurstIsSampledBeforeTheNextTick(t *testing.T) {
	shard, s, now := twoShards(t).Topology().Shards[0], newStage(t, 0), time.Now()
	c := &call.Call{Cmd: new(command.Info), Shard: shard, Keys: []int{0}, Args: [][]byte{[]byte("t:acme:k")}}
	c.Outcome = backend.Replied
	s.Tick(now)
	now = now.Add(900 * time.Millisecond)
	for range 5000 {
		now = now.Add(time.Microsecond)
		s.meter.record([]*call.Call{c}, now)
	}
	if stride := s.meter.stride.Load(); stride < 50 {
		t.Errorf("5 ms into a million keys a second, one in %d is counted", stride)
	}
}

func TestRefusedClientsDoNotReturnTogether(t *testing.T) {
	s, now, waits := newStage(t, time.Second), time.Now(), []time.Duration{}
	s.SetCaps(now, []Cap{{"id", "acme", once}})
	for range 200 {
		c := &call.Call{Cmd: new(command.Info), Keys: []int{0}, Args: [][]byte{[]byte("t:acme:k")}}
		wait := s.charge(&call.Batch{Calls: []*call.Call{c}, Now: now}, new(notes), s.caps.Load().buckets)
		if c.Fate() == call.Answered {
			waits = append(waits, wait)
		}
	}
	least, most := slices.Min(waits), slices.Max(waits)
	if len(waits) != 199 || least < time.Second/2 || most > time.Second || most-least < time.Second/4 {
		t.Errorf("%d were refused, after %v to %v", len(waits), least, most)
	}
}
