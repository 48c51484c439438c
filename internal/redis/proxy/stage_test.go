package proxy_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A stage does what a test says with each call, and keeps a log of those that are done.
type stage struct {
	admit  func(c *call.Call)
	settle func(c *call.Call)

	mu   sync.Mutex
	open map[*call.Call]bool
	done []string
}

func (s *stage) Admit(_ context.Context, b *call.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*call.Call]bool{}
	}
	for _, c := range b.Calls {
		s.open[c] = true
		if s.admit != nil {
			s.admit(c)
		}
	}
}

func (s *stage) Done(c *call.Call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.open[c] {
		panic("done twice: " + c.Cmd.Name)
	}
	delete(s.open, c)
	outcome := map[backend.Outcome]string{backend.Replied: "", backend.NotSent: " not sent",
		backend.Unknown: " unknown"}
	s.done = append(s.done, c.Cmd.Name+outcome[c.Outcome])
}

func (s *stage) Settle(_ context.Context, b *call.Batch) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range b.Calls {
		if s.open[c] {
			panic("settled before it was done: " + c.Cmd.Name)
		}
		if s.settle != nil {
			s.settle(c)
		}
	}
}

func (s *stage) expectDone(t *testing.T, want string) {
	t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	if got := strings.Join(s.done, "; "); got != want {
		t.Errorf("done: %s\nwant: %s", got, want)
	}
	s.done = nil
}

func on(key string, act func(c *call.Call)) *stage {
	return &stage{admit: func(c *call.Call) {
		if len(c.Keys) > 0 && string(c.Key(0)) == key {
			act(c)
		}
	}}
}

func args(line string) (list [][]byte) {
	for word := range strings.FieldsSeq(line) {
		list = append(list, []byte(word))
	}
	return list
}

func TestEveryCommandPassesEveryStage(t *testing.T) {
	first, second := &stage{}, &stage{}
	c := newRig(t, 1, first, second).dial()
	c.stepwise("SELECT 1; RPUSH q a; BLPOP q 0; WATCH k; MULTI; SET k 1; EXEC; NOSUCH; SUBSCRIBE c",
		"OK; 1; [q a]; OK; OK; QUEUED; [OK]; (error) ERR unknown command*; [subscribe c 1]")
	for _, s := range []*stage{first, second} {
		s.expectDone(t, "select; rpush; blpop; watch; multi; multi; set; exec; ; subscribe")
	}
}

func TestStageAnswers(t *testing.T) {
	s := on("fake", func(c *call.Call) { c.Answer(resp.Raw(":7\r\n")) })
	r := newRig(t, 1, s)
	c := r.dial()
	c.do("INCR n; INCR fake; INCR n", "1; 7; 2")
	c.do("MULTI; INCR n; INCR fake; INCR n; EXEC", "OK; QUEUED; QUEUED; QUEUED; [3 7 4]")
	c.stepwise("WATCH n; MULTI; INCR fake; INCR n; EXEC", "OK; OK; QUEUED; QUEUED; [7 5]")
	c.do("BLPOP fake 0", "7")
	if got := r.shards[0].Do("EXISTS", "fake").String(); got != "0" {
		t.Error("an answered call reached Redis")
	}
}

func TestStageRefusesAWholeTransaction(t *testing.T) {
	s := &stage{admit: func(c *call.Call) {
		if c.Cmd.Name == "exec" {
			c.Answer(resp.Errorf("EXECABORT over the cap"))
		}
	}}
	c := newRig(t, 1, s).dial()
	c.do("MULTI; INCR n; EXEC", "OK; QUEUED; (error) EXECABORT over the cap")
	s.expectDone(t, "multi not sent; incr not sent; exec not sent")
	c.stepwise("WATCH n; MULTI; INCR n; EXEC; GET n", "OK; OK; QUEUED; (error) EXECABORT over the cap; (nil)")
}

func TestStageRewrites(t *testing.T) {
	s := on("q", func(c *call.Call) {
		c.Rewrite(append([][]byte{c.Args[0], []byte("slow")}, c.Args[2:]...)...)
	})
	// The two keys are on different shards, so the call must be routed again.
	r := newRig(t, 3, s)
	c := r.dial()
	c.do("RPUSH q a; LLEN slow", "1; 1")
	c.do("MULTI; RPUSH q b; LLEN q; EXEC; LLEN slow", "OK; QUEUED; QUEUED; [2 2]; 2")
	c.do("DEL slow", "1")
	c.send("BRPOP q 0")
	r.dial().do("RPUSH slow c", "1")
	c.expect("[slow c]")
}

func TestStageMayNotBlockASharedLink(t *testing.T) {
	s := on("q", func(c *call.Call) { c.Rewrite(args("BLPOP q 0")...) })
	newRig(t, 1, s).dial().do("LPOP q; PING", "(error) ERR heatsink: a stage made 'blpop'*; PONG")
}

func TestStageTakesOverInOrder(t *testing.T) {
	s := on("special", func(c *call.Call) {
		c.TakeOver(func(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
			return c.Batch.Client.Do(ctx, args("INCRBY n 10")...)
		})
	})
	later := &stage{}
	c := newRig(t, 1, s, later).dial()
	c.do("INCR n; GET special; INCR n", "1; 11; 12")
	later.expectDone(t, "incr not sent; incr; incrby; get; incr")

	c.do("MULTI; GET special; INCR n; EXEC; GET n", "OK; QUEUED; QUEUED; [23 13]; 23")
	c.stepwise("MULTI; INCR n; GET special; EXEC", "OK; QUEUED; QUEUED; [24 34]")
	c.do("WATCH n; INCR n; MULTI; GET special; EXEC; GET n", "OK; 35; OK; QUEUED; (nil); 35")
}

// This is the shape of job control: fetch as the worker, and withhold some jobs.
func TestStageTakesOverABlockedCall(t *testing.T) {
	left := make(chan backend.Outcome, 1)
	s := on("q", func(c *call.Call) {
		if c.Cmd.Name != "brpop" {
			return
		}
		c.TakeOver(func(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
			for {
				reply, outcome := c.Batch.Client.Do(ctx, c.Args...)
				if outcome != backend.Replied {
					left <- outcome
				}
				if string(reply.At(1).Bytes()) != "bad" {
					return reply, outcome
				}
			}
		})
	})
	r := newRig(t, 1, s)
	worker, app := r.dial(), r.dial()
	worker.send("BRPOP q 0; PING")
	r.awaitBlocked(1)
	app.do("LPUSH q bad good", "2")
	worker.expect("[q good]; PONG")

	worker.send("BRPOP q 0")
	r.awaitBlocked(1)
	worker.Close()
	if outcome := <-left; outcome != backend.NotSent {
		t.Errorf("the fetch of a worker that left ended as %d", outcome)
	}
	app.do("LPUSH q good; LLEN q", "1; 1")
}

func TestStageReplacesAndRepeats(t *testing.T) {
	s := &stage{settle: func(c *call.Call) {
		switch b := c.Batch; {
		case c.Cmd.Name == "strlen" && b.Repeats < 2:
			b.Repeat(c)
		case c.Cmd.Name == "get":
			c.SetReply(resp.AppendBulk(nil, fmt.Sprint(string(c.Reply.Bytes()), "/", b.Repeats)))
		}
	}}
	r := newRig(t, 1, s)
	c := r.dial()
	c.do("INCR n; STRLEN n; GET n", "1; 1; 1/2")
	c.do("MULTI; GET n; EXEC", "OK; QUEUED; [1/0]")
	if incr, strlen := r.shards[0].Calls("incr"), r.shards[0].Calls("strlen"); incr != 1 || strlen != 3 {
		t.Errorf("Redis ran INCR %d times and STRLEN %d times", incr, strlen)
	}
}
