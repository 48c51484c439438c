package proxytest

import (
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMoveIsEndedByForce(t *testing.T) {
	t.Parallel()
	for name, loss := range map[string]struct{ point, gone, left, home string }{
		"the target goes before the switch": {whileCopying, "big", "before its switch, and shard big", "b"},
		"the source goes after the switch":  {afterSwitch, "b", "after its switch, and shard b", "big"},
		"the target goes after the switch":  {afterSwitch, "big", "after its switch, and shard b", "b"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startShards(t).startNodes(1)
			n, c := f.nodes[0], f.nodes[0].dial()
			fill(c, "c", 3)
			c.want("SET {b}k v", "OK")
			before := contents(c, "{c}:*")

			id := f.stopAt(loss.point, moveTo("c", "big"), "b")
			f.shards[loss.gone].Kill()
			f.relays[loss.gone].Refuse()
			if loss.gone != "big" {
				f.relays["big"].Restore()
			}
			if loss.point == whileCopying {
				_, err := n.api().AbortMove(t.Context(), id)
				must(t, err)
			}
			n.awaitMove(id, noting("move abort --force "+id))
			if out := n.command(0, "move", "abort", "--force", id); !strings.Contains(out, loss.left+" may still hold copies") {
				t.Errorf("the command said %s", out)
			}
			n.wantEnd(id, apiv1.MoveFailed)
			wantSame(t, contents(dial(t, f.shards[loss.home].Addr), "{c}:*"), before)
			n.move(moveTo("b", "c"))
		})
	}
}

func TestNodeWithoutTheTargetDoesNotStallAMove(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(2)
	n, behind := f.nodes[0], f.nodes[1]
	behind.Stop(syscall.SIGTERM)
	fill(n.dial(), "c", 3)
	redis := f.redisSettings(false)
	delete(redis, "dedicated")
	redis["timeout"] = "50s" // Its request outlasts the takeover.
	behind.Configure(configuration(redis, settings{"node": "behind", "etcd": []string{f.etcd.URL}}))

	id := f.stopAt(whileHolding, moveTo("c", "big"), "b")
	n.Kill()
	f.goOn()
	behind.Restart()
	behind.dial().want("GET {c}:1", "0-1") // It ends the hold.
	behind.awaitMove(id, noting("left to other nodes"))
	n.Restart()
	n.wantFailure(id, "node behind has no shard big")
	f.wantOnlyOn("c", "b")
}

func TestSwapWhileDeletingLeavesNoCopies(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n, c := f.nodes[0], f.nodes[0].dial()
	fill(c, "c", 3)
	id := f.stopAt(whileDeleting, moveTo("c", "big"), "b")
	c.want("SWAPDB 0 3", "OK")
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	f.wantOnlyOn("c", "big")
}

func TestMoveGivesWayToClientsThatCannotBeUnblocked(t *testing.T) {
	t.Parallel()
	f := startManaged(t, "-client|unblock").startNodes(1)
	n, c, popper, bystander := f.nodes[0], f.nodes[0].dial(), f.nodes[0].dial(), f.nodes[0].dial()
	c.want("SET {c}k v", "OK")
	staying := "{" + tagOn(t, c, f.shards["b"]) + "}queue"
	popper.send("BLPOP {c}queue 0")
	bystander.send("BLPOP " + staying + " 0")
	awaitBlocked(t, []*testenv.Redis{f.shards["b"]}, "2")

	if out := n.command(1, "tenant", "move", "c", "--to", "big"); !strings.Contains(out, "failed: a client is blocked") {
		t.Errorf("the move said %s", out)
	}
	c.want("RPUSH {c}queue job", "1")
	popper.expect("[{c}queue job]")
	n.move(moveTo("c", "big"))
	c.want("RPUSH "+staying+" job", "1")
	bystander.expect("[" + staying + " job]")
	if out := n.command(0, "tenant", "move", "c", "--to", "b", "--dry-run"); strings.Contains(out, "CLIENT UNBLOCK") {
		t.Errorf("a move from a shard that allows it said %s", out)
	}
}
