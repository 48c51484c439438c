package proxytest

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// TestDifferential sends the same random pipelines to bare Redis and through a
// node on which every key is hot, while the backend reshards and fails over.
func TestDifferential(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		n, reference := startNode(t, b.settings), testenv.StartRedis(t)
		d := &differ{
			generator: generator{random: rand.New(rand.NewPCG(*seed, 0)), databases: b.cluster == nil, sharded: b.sharded()},
		}
		for _, protocol := range []string{"2", "3", "2", "3"} {
			pair := [2]*client{dial(t, reference.Addr), n.dial()}
			for _, c := range pair {
				c.want("HELLO "+protocol, "[server *")
			}
			d.pairs = append(d.pairs, pair)
		}

		traffic := startTraffic(t, d.step)
		traffic.await(*length)
		if reached, sent := calls(b.primaries, "get"), reference.Calls("get"); reached >= sent {
			t.Errorf("the cache did nothing: %d GETs reached Redis, of %d", reached, sent)
		}
		// Requests in flight when a primary dies rightly fail, so none are.
		disturb(b, traffic, func(crash func()) {
			traffic.paused(func() {
				crash()
				for _, pair := range d.pairs {
					for _, tag := range tags {
						pair[1].until("DEL "+tag+"probe", "0")
					}
				}
			})
		})
		traffic.await(*length)
	})
}

func calls(servers []*testenv.Redis, command string) (n int) {
	for _, server := range servers {
		n += server.Calls(command)
	}
	return n
}

// disturb reshards and fails over a backend that can, with traffic in between.
// It leaves crashing a primary to crashing.
func disturb(b backend, traffic *traffic, crashing func(crash func())) {
	if b.sentinel != nil {
		crashing(func() { b.sentinel.Crash(nil) })
	}
	if c := b.cluster; c != nil {
		for i := range 4 {
			slot := c.Slot(tags[i%3])
			// Commands on keys at both ends must wait for the move, so it cannot wait for them.
			c.MoveSlot(slot, (c.Owner(slot)+1)%3, func() { time.Sleep(100 * time.Millisecond) })
			traffic.await(30)
		}
		c.Failover(c.Owner(c.Slot(tags[0])))
		traffic.await(30)
		crashing(func() { c.Crash(c.Owner(c.Slot(tags[1])), nil) })
	}
}

// traffic repeats steps in the background, as many times as the test waits for
// and, so that slow events do not make for huge runs, slowly in between.
type traffic struct {
	t      *testing.T
	steps  atomic.Int64
	wanted atomic.Int64
	gate   sync.RWMutex
	stop   func()
}

func startTraffic(t *testing.T, steps ...func() error) *traffic {
	t.Helper()
	var wg sync.WaitGroup
	var stopped atomic.Bool
	tr := &traffic{t: t, stop: func() { stopped.Store(true); wg.Wait() }}
	t.Cleanup(tr.stop)
	for _, step := range steps {
		wg.Go(func() {
			for !stopped.Load() {
				tr.gate.RLock()
				err := step()
				tr.gate.RUnlock()
				if err != nil {
					t.Errorf("with -seed %d: %v", *seed, err)
					return
				}
				if tr.steps.Add(1) > tr.wanted.Load() {
					time.Sleep(time.Duration(len(steps)) * 3 * time.Millisecond)
				}
			}
		})
	}
	return tr
}

func (tr *traffic) await(steps int64) {
	tr.t.Helper()
	tr.wanted.Store(tr.steps.Load() + steps)
	for done := tr.steps.Load(); done < tr.wanted.Load() && !tr.t.Failed(); done = tr.steps.Load() {
		await(tr.t, "traffic to go on", func() bool { return tr.t.Failed() || tr.steps.Load() > done })
	}
	if tr.t.Failed() {
		tr.t.FailNow()
	}
}

func (tr *traffic) paused(f func()) {
	tr.gate.Lock()
	defer tr.gate.Unlock()
	f()
}

// A differ has pairs of connections, to Redis and to the node.
type differ struct {
	generator
	pairs [][2]*client
}

func (d *differ) step() error {
	which, commands := d.random.IntN(len(d.pairs)), d.pipeline()
	pair := d.pairs[which]
	for _, c := range pair {
		if err := c.Send(commands...); err != nil {
			return err
		}
	}
	for i, args := range commands {
		var replies [2]testenv.Reply
		for side, c := range pair {
			reply, err := c.Receive()
			if err != nil {
				return fmt.Errorf("%w, for %q of %q", err, args, commands)
			}
			if args[0] == "KEYS" {
				slices.SortFunc(reply.Elems, func(a, b testenv.Reply) int { return strings.Compare(a.Text, b.Text) })
			}
			replies[side] = roundTTLs(reply)
		}
		if want, got := replies[0], replies[1]; !reflect.DeepEqual(want, got) {
			return fmt.Errorf("client %d, %q after %q\nRedis: %c%.300v\nproxy: %c%.300v", which, args, commands[:i], want.Kind, want, got.Kind, got)
		}
	}
	return nil
}

// roundTTLs hides the seconds that have passed from what the generator's TTLs become.
func roundTTLs(reply testenv.Reply) testenv.Reply {
	if n, err := strconv.Atoi(reply.Text); err == nil && reply.Kind == ':' && n > 90_000 && n <= 300_000 {
		reply.Text = strconv.Itoa((n + 9999) / 10_000 * 10_000)
	}
	for i, elem := range reply.Elems {
		reply.Elems[i] = roundTTLs(elem)
	}
	return reply
}
