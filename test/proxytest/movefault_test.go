package proxytest

import (
	"flag"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// A node is cut off after a quarter or a half of this, and a hold ends before it.
var shortTimeout = settings{"redis.timeout": "4s"}

var everyPhase = flag.Bool("every-phase", false, "strike a move with each fault at each phase")

var durable = testenv.RedisOptions{Args: []string{"--appendonly", "yes", "--appendfsync", "no"}}

func TestMoveSurvivesFaultsAtEachPhase(t *testing.T) {
	t.Parallel()
	finish := func(n *node, id string) { n.wantEnd(id, apiv1.MoveDone) }
	for name, fault := range map[string]struct {
		// The first node runs the move. survives says whether its clients keep their connections.
		survives bool
		points   []string // without -every-phase
		strike   func(f *moveFleet, id, to string)
	}{
		"the mover is killed": {false, []string{whileHolding}, func(f *moveFleet, id, _ string) {
			f.nodes[0].Kill()
			f.goOn()
			finish(f.nodes[1], id)
			f.nodes[0].Restart()
		}},
		"the mover is paused past its lease": {true, []string{whileCopying}, func(f *moveFleet, id, _ string) {
			f.nodes[0].Freeze()
			f.goOn()
			finish(f.nodes[1], id)
			f.nodes[0].Resume()
		}},
		// It wakes with requests in hand, and only the shards can tell it of the move.
		"the other node is paused and cut off": {true, []string{whileReady}, func(f *moveFleet, id, _ string) {
			f.nodes[1].Freeze()
			f.toEtcd[1].Refuse()
			f.goOn()
			finish(f.nodes[0], id)
			await(f.t, "the node's lease to end", func() bool { return !strings.Contains(f.nodes[0].Get("/v1/top"), `"n1"`) })
			f.nodes[1].Resume()
			f.nodes[1].dial().wantOnceServed("GET {c}:1", "0-1")
			f.toEtcd[1].Restore()
		}},
		"the other node is paused": {true, nil, func(f *moveFleet, id, _ string) {
			f.nodes[1].Freeze()
			f.goOn()
			finish(f.nodes[0], id)
			await(f.t, "the node's lease to end", func() bool { return !strings.Contains(f.nodes[0].Get("/v1/top"), `"n1"`) })
			f.nodes[1].Resume()
		}},
		"etcd is cut off": {true, []string{whileHolding}, func(f *moveFleet, id, _ string) {
			for i, n := range f.nodes {
				f.toEtcd[i].Refuse()
				await(f.t, "the node to miss etcd", func() bool { return strings.Contains(n.Get("/v1/top"), "last known state") })
			}
			f.goOn()
			for _, n := range f.nodes {
				n.dial().wantOnceServed("GET {c}:1", "0-1")
			}
			for _, relay := range f.toEtcd {
				relay.Restore()
			}
			finish(f.nodes[0], id)
		}},
		"the target restarts": {true, []string{whileHolding, afterSwitch}, func(f *moveFleet, id, to string) {
			f.shards[to].Kill()
			f.shards[to].Restart()
			f.goOn()
			finish(f.nodes[0], id)
		}},
	} {
		if *everyPhase {
			fault.points = []string{whileCopying, whileReady, whileHolding, afterSwitch, whileDeleting}
		} else if fault.points == nil {
			continue
		}
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startShards(t, durable).startNodes(2, shortTimeout)
			fill(f.nodes[1].dial(), "c", 20)
			before, writers := contents(f.nodes[1].dial(), "{c}:*"), f.nodes
			if !fault.survives {
				writers = f.nodes[1:]
			}
			goesOn, check := writeThrough(t, writers...)
			from, to := "b", "big"
			for _, point := range fault.points {
				t.Log("at", point)
				f.awaitEtcd()
				fault.strike(f, f.stopAt(point, moveTo("c", to), from), to)
				goesOn()
				f.wantOnlyOn("c", to)
				from, to = to, from
			}
			t.Log(check(), "commands failed")
			f.wantOnlyOn("c", from)
			for _, n := range f.nodes {
				wantSame(t, contents(n.dial(), "{c}:*"), before)
			}
		})
	}
}

func (f *moveFleet) awaitEtcd() {
	f.t.Helper()
	for _, n := range f.nodes {
		await(f.t, "the node to have etcd", func() bool { return !strings.Contains(n.Get("/v1/top"), "last known state") })
	}
}

func TestNodeWithoutEtcdFollowsAMove(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(2)
	n, away := f.nodes[0], f.nodes[1]
	c := away.dial()
	fill(c, "c", 3)
	c.warm(f.shards["b"], "GET {c}:1", "0-1")
	f.toEtcd[1].Refuse()

	id := f.stopAt(whileHolding, moveTo("c", "big"), "b")
	c.want("SET {"+tagOn(t, c, f.shards["b"])+"}k served", "OK")
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	n.dial().want("SET {c}:1 new", "OK")
	c.until("GET {c}:1", "new")

	// Its disk has the placement from before both moves.
	away.Stop(syscall.SIGTERM)
	n.move(moveTo("c", "a"))
	away.Restart()
	away.dial().want("APPEND {c}:1 er", "5")
	f.wantOnlyOn("c", "a")
}

func TestMoveWaitsForNodesThatCannotBeCutOff(t *testing.T) {
	t.Parallel()
	f := startShards(t)
	f.shards["b"].Do("ACL", "SETUSER", "default", "-client|kill", "-client|list")
	f.startNodes(2, settings{"redis.timeout": "2s"})
	n, other := f.nodes[0], f.nodes[1]
	fill(n.dial(), "c", 3)
	waits := func(m heatsink.Move) bool { return strings.Contains(m.Note, "waiting for node n1") }

	other.Freeze()
	id := n.startMove(moveTo("c", "big"))
	n.awaitMove(id, waits)
	n.dial().wantOnceServed("SET {c}:1 new", "OK")
	other.Resume()
	n.wantEnd(id, apiv1.MoveDone)
	other.dial().wantOnceServed("GET {c}:1", "new")

	n.move(moveTo("c", "b"))
	other.Kill()
	id = n.startMove(moveTo("c", "big"))
	n.awaitMove(id, waits)
	n.command(1, "move", "forget", "n7")
	n.command(0, "move", "forget", "n1")
	n.command(0, "move", "wait", id)
	f.wantOnlyOn("c", "big")
}

func TestMoveIsUndone(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n, c := f.nodes[0], f.nodes[0].dial()
	fill(c, "c", 50)
	before := contents(c, "{c}:*")
	_, check := writeThrough(t, n)

	slow := moveTo("c", "big")
	slow.Rate = 20
	id, began := n.startMove(slow), time.Now()
	if move := n.awaitMove(id, func(m heatsink.Move) bool { return m.Copied > 2 }); float64(move.Copied-1) > slow.Rate*time.Since(began).Seconds()+2 {
		t.Errorf("%d keys were copied in %v at %v a second", move.Copied, time.Since(began), slow.Rate)
	}
	n.command(0, "move", "abort", id)
	f.wantOnlyOn("c", "b")

	id = f.stopAt(whileHolding, moveTo("c", "big"), "b")
	_, err := n.api().AbortMove(t.Context(), id)
	must(t, err)
	n.wantEnd(id, apiv1.MoveAborted)
	f.goOn()
	f.wantOnlyOn("c", "b")

	id = f.stopAt(whileCopying, moveTo("c", "big"), "b")
	f.shards["big"].Do("ACL", "SETUSER", "default", "-restore")
	f.goOn()
	if move := n.wantEnd(id, apiv1.MoveFailed); !strings.Contains(move.Error, "shard big refused") {
		t.Errorf("the move failed with %q", move.Error)
	}
	f.shards["big"].Do("ACL", "SETUSER", "default", "+restore")
	f.wantOnlyOn("c", "b")
	if failures := check(); failures > 0 {
		t.Errorf("%d commands failed", failures)
	}
	wantSame(t, contents(c, "{c}:*"), before)

	// A full Redis takes neither the signpost nor a transaction, and must still be rid of the copies.
	id = f.stopAt(whileCopying, moveTo("c", "big"), "b")
	f.shards["big"].Do("CONFIG", "SET", "maxmemory", "1000")
	f.goOn()
	if move := n.wantEnd(id, apiv1.MoveFailed); !strings.Contains(move.Error, "shard big is full") || move.Deleted == 0 {
		t.Errorf("the move failed as %+v", move)
	}
	f.shards["big"].Do("CONFIG", "SET", "maxmemory", "0")
	f.wantOnlyOn("c", "b")

	// A node that is alone goes on after a crash.
	id = f.stopAt(whileHolding, moveTo("c", "a"), "b")
	n.Kill()
	f.goOn()
	n.Restart()
	n.wantEnd(id, apiv1.MoveDone)
	f.wantOnlyOn("c", "a")
	n.move(moveTo("c", "b"))
	c = n.dial()

	// A target that keeps nothing across a restart is filled again, or after the switch is not trusted.
	id = f.stopAt(whileReady, moveTo("c", "big"), "b")
	f.shards["big"].Restart()
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	wantSame(t, contents(c, "{c}:*"), before)
	id = f.stopAt(afterSwitch, moveTo("c", "a"), "big")
	f.shards["a"].Restart()
	f.relays["a"].Cut()
	f.goOn()
	if move := n.wantEnd(id, apiv1.MoveFailed); !strings.Contains(move.Error, "restarted without its keys") {
		t.Errorf("the move failed with %q", move.Error)
	}
	wantSame(t, contents(dial(t, f.shards["big"].Addr), "{c}:*"), before)
}

func TestMoveIsRefusedByANodeWithoutTheTarget(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(2)
	fill(f.nodes[0].dial(), "c", 3)
	redis := f.redisSettings(false)
	delete(redis, "dedicated")
	behind := startNode(t, redis, settings{"node": "behind", "etcd": []string{f.etcd.URL}})
	behind.dial().want("GET {c}:1", "0-1")

	id := f.nodes[0].startMove(moveTo("c", "big"))
	if move := f.nodes[0].wantEnd(id, apiv1.MoveFailed); !strings.Contains(move.Error, "node behind has no shard big") {
		t.Errorf("the move failed with %q", move.Error)
	}
	// One that could not object gives errors.
	behind.Stop(syscall.SIGTERM)
	f.nodes[0].move(moveTo("c", "big"))
	startNode(t, redis).dial().want("SET {c}:1 x", "(error) ERR heatsink: shard big has the key, and is not in this node's configuration*")
	f.wantOnlyOn("c", "big")
}
