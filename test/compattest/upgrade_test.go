package compattest

import (
	"encoding/json"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/spreadid"
	"github.com/heatsink/heatsink/test/testenv"
)

// state is all that the node's API shows of what it has stored.
func (n *node) state() string {
	ctx := n.t.Context()
	moves := must(n.api.Moves(ctx))
	history := must(n.api.History(ctx))
	for i, e := range history {
		if e.Reason == e.Intervention.Reason { // Only the current build repeats it in the event.
			history[i].Reason = ""
		}
	}
	all := []any{must(n.api.Active(ctx)), history, moves.Placed}
	all = append(all, maps.Collect(must(n.api.Directory(ctx)).All()))
	for _, m := range moves.Moves {
		all = append(all, m.ID, m.State, m.Tenant, m.Keys)
	}
	return string(must(json.Marshal(all)))
}

func TestANodeIsUpgradedInPlace(t *testing.T) {
	released, current := builds(t)
	for _, kind := range []string{"bbolt", "etcd", "etcd and a new disk"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			f, data := startFleet(t, kind != "bbolt"), t.TempDir()
			f.config["shells"] = settings{"two": settings{"redis": testenv.StartRedis(t).URL()}}
			old := f.start(released, "one", data)
			old.writeKeys("v")
			old.heatsink("tenant move acme --to big")
			old.heatsink("tenant move bolt --to a")
			old.heatsink("tenant assign cogs --shell two")
			old.heatsink("hot pin plain:1 --reason viral")
			old.heatsink("hot exclude session:* --for 24h")
			old.heatsink("undo " + old.heatsink("hot bypass"))
			old.heatsink("tenant cap capped --rate 1/h")
			quarantine := old.heatsink("jobs rule quarantine --class BadJob")
			limit := old.heatsink("jobs rule limit --class Slow* --rate 1/h --per-tenant")
			bad, slow := old.enqueue("BadJob", "7", 20), old.enqueue("SlowJob", "8", 21)
			old.fetch(slow[:1])
			old.awaitHeld(limit, 20)
			wanted := spreadid.Request{Machines: 2, From: time.Now()}
			lease := must(old.api.MachineIDs("orders").Acquire(t.Context(), wanted))
			before := old.state()
			contains(t, before, "plain:1", "viral", "bypass", "cogs", "acme", "bolt", quarantine)
			old.stop()

			if kind == "etcd and a new disk" {
				data = t.TempDir()
			}
			n := f.start(current, "one", data)
			equal(t, "the state", n.state(), before)
			n.checkKeys("v")
			equal(t, "a moved key on its shard", f.big.Do("GET", "t:acme:1").Text, "vt:acme:1")
			must(n.keys.Do("GET", "t:capped:k"))
			contains(t, must(n.keys.Do("GET", "t:capped:k")).Text, "CAPPED")
			if next := must(n.api.MachineIDs("orders").Acquire(t.Context(), wanted)); next.Machine == lease.Machine {
				t.Errorf("machine %d is leased twice", next.Machine)
			}

			bad = append(bad, n.enqueue("BadJob", "7", 1)...)
			n.fetch(n.enqueue("GoodJob", "7", 3))
			n.awaitHeld(quarantine, 21)
			n.awaitHeld(limit, 20)
			n.heatsink("undo " + limit)
			n.fetch(slow[1:])
			n.heatsink("undo " + quarantine)
			n.heatsink("jobs replay --class BadJob --rate 1000/s")
			n.fetch(bad)
			n.heatsink("tenant spread acme")
			n.checkKeys("v")
		})
	}
}

// sideBySide runs a test twice on a released and a current node, with each as the one that acts.
func sideBySide(t *testing.T, test func(t *testing.T, f *fleet, actor, other *node)) {
	released, current := builds(t)
	t.Parallel()
	for _, acting := range []string{"released", "current"} {
		t.Run(acting+" acts", func(t *testing.T) {
			t.Parallel()
			f := startFleet(t, true)
			actor := f.start(released, "old", t.TempDir())
			actor.writeKeys("first")
			other := f.start(current, "new", t.TempDir())
			if acting == "current" {
				actor, other = other, actor
			}
			test(t, f, actor, other)
		})
	}
}

func TestSideBySideKeysAndPlacement(t *testing.T) {
	sideBySide(t, func(t *testing.T, f *fleet, actor, other *node) {
		other.checkKeys("first")
		other.awaitActive(actor.heatsink("hot pin t:acme:count"), true)
		stop := count(t, actor, other)
		for _, move := range []string{"tenant move acme --to big", "tenant spread acme", "shard rebalance --drain a"} {
			actor.heatsink(move)
			actor.writeKeys(move)
			other.checkKeys(move)
			other.writeKeys("after " + move)
			actor.checkKeys("after " + move)
		}
		total := strconv.Itoa(stop())
		for _, n := range []*node{actor, other} {
			equal(t, "the count", must(n.keys.Do("INCRBY", "t:acme:count", "0")).Text, total)
		}
		equal(t, "keys left on the dedicated shard", f.big.Do("KEYS", "t:*").String(), "[]")
	})
}

// count increments one key through every node until stop, which returns how often that was acknowledged.
func count(t *testing.T, nodes ...*node) (stop func() int) {
	var running sync.WaitGroup
	done, counts := make(chan struct{}), make([]int, len(nodes))
	for i, n := range nodes {
		conn := testenv.DialRedis(t, n.Addr)
		running.Go(func() {
			for {
				if reply, err := conn.Do("INCR", "t:acme:count"); err != nil || reply.IsError() {
					t.Errorf("INCR through %s: %v, %v", n.build, reply, err)
					return
				}
				counts[i]++
				select {
				case <-done:
					return
				case <-time.After(time.Millisecond):
				}
			}
		})
	}
	stop = sync.OnceValue(func() (total int) {
		close(done)
		running.Wait()
		for _, n := range counts {
			total += n
		}
		return total
	})
	t.Cleanup(func() { stop() })
	return stop
}

func TestSideBySideRules(t *testing.T) {
	sideBySide(t, func(t *testing.T, f *fleet, actor, other *node) {
		quarantine := actor.heatsink("jobs rule quarantine --class BadJob")
		limit := actor.heatsink("jobs rule limit --class SlowJob --rate 1/h")
		other.awaitActive(actor.heatsink("tenant cap capped --rate 1/h"), true)
		testenv.Eventually(t, "the cap to hold", func() error {
			if reply := must(other.keys.Do("GET", "t:capped:k")); !strings.HasPrefix(reply.Text, "CAPPED") {
				return fmt.Errorf("got %v", reply)
			}
			return nil
		})

		other.fetch(actor.enqueue("SlowJob", "8", 1)) // It takes the hour's one turn.
		var bad, slow []string
		for _, n := range []*node{actor, other} {
			bad, slow = append(bad, n.enqueue("BadJob", "7", 10)...), append(slow, n.enqueue("SlowJob", "8", 10)...)
		}
		other.fetch(actor.enqueue("GoodJob", "7", 5))
		actor.fetch(other.enqueue("GoodJob", "7", 5))
		for _, n := range []*node{actor, other} {
			n.awaitHeld(quarantine, 20)
			n.awaitHeld(limit, 20)
		}

		other.heatsink("undo " + limit)
		actor.fetch(slow)
		other.heatsink("undo " + quarantine)
		actor.awaitActive(quarantine, false)
		must(actor.api.ReplayJobs(t.Context(), heatsink.JobFilter{Class: "BadJob"}, 1000, nil))
		other.fetch(bad)
		equal(t, "jobs left in the queue", f.queues.Do("LLEN", "queue:default").Text, "0")
	})
}
