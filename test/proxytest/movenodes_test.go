package proxytest

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

const guestsKey = signpostKey + ":guests"

// startManaged is startShards with commands forbidden on shard b.
func startManaged(t *testing.T, forbid ...string) *moveFleet {
	t.Helper()
	f := startShards(t)
	f.shards["b"].Do(append([]string{"ACL", "SETUSER", "default"}, forbid...)...)
	return f
}

func noting(text string) func(heatsink.Move) bool {
	return func(m heatsink.Move) bool { return strings.Contains(m.Note, text) }
}

func (n *node) wantFailure(id, text string) {
	n.t.Helper()
	if move := n.wantEnd(id, apiv1.MoveFailed); !strings.Contains(move.Error, text) {
		n.t.Fatalf("the move failed with %q, want %q", move.Error, text)
	}
}

func TestMoveWaitsForANodeThatStartedWithoutEtcd(t *testing.T) {
	t.Parallel()
	f := startManaged(t, "-client|kill", "-client|list").startNodes(2, settings{"redis.timeout": "2s"})
	n, guest := f.nodes[0], f.nodes[1]
	guest.Stop(syscall.SIGTERM)
	f.toEtcd[1].Refuse()
	guest.Restart()
	c := guest.dial()
	c.want("SET {c}k old", "OK")

	guest.Freeze()
	id := n.startMove(moveTo("c", "big"))
	n.awaitMove(id, noting("waiting for node n1"))
	guest.Resume()
	n.wantEnd(id, apiv1.MoveDone)
	c.wantOnceServed("APPEND {c}k er", "5")
	c.want("KEYS *", "[{c}k]")
	c.want("DBSIZE", "1")
	f.wantOnlyOn("c", "big")

	// It is a guest until it is forgotten, or a run of it enrols.
	guests := func() string { return f.shards["b"].Do("HLEN", guestsKey).Text }
	guest.Kill()
	if n.command(0, "move", "forget", "n1"); guests() != "0" {
		t.Error("a node that was forgotten is still a guest")
	}
	guest.Restart()
	await(t, "the node to sign again", func() bool { return guests() == "1" })
	guest.Kill()
	f.toEtcd[1].Restore()
	guest.Restart()
	await(t, "the node to dismiss its last run", func() bool { return guests() == "0" })
}

func TestNodeThatCannotReadTheSignpostLosesNoWrite(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(2, settings{"redis.timeout": "2s"})
	n, b := f.nodes[0], f.shards["b"]
	f.nodes[1].Stop(syscall.SIGTERM)
	b.Do("ACL", "SETUSER", "own", "on", ">pw", "~{*", "+@all")
	redis, toEtcd := f.redisSettings(false), f.toEtcd[1]
	redis["shards"].(settings)["b"] = "redis://own:pw@" + b.Addr
	blind := startNode(t, redis, settings{"node": "blind", "etcd": []string{"http://" + toEtcd.Addr}})
	c := blind.dial()
	c.want("SET {c}k old", "OK")
	const refusal = "(error) ERR heatsink: shard b will not let this node's own user read*"

	// It is cut off before the copy, and comes back.
	id := f.stopAt(whileCopying, moveTo("c", "big"), "b")
	c.want("SET {c}k lost", refusal)
	f.goOn()
	n.wantFailure(id, "node blind uses shard b but does not acknowledge")
	c.wantOnceServed("GET {c}k", "old")

	// It hears nothing of this move, and comes back during the hold.
	toEtcd.Refuse()
	blind.Freeze()
	id = f.stopAt(whileHolding, moveTo("c", "big"), "b")
	blind.Resume()
	c.until("SET {c}k lost", refusal)
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	toEtcd.Restore()
	c.wantOnceServed("GET {c}k", "old")
}

func TestMoveTellsNodesWithOneHostAndPathApart(t *testing.T) {
	t.Parallel()
	const ownDirectory = "/proc/self/cwd"
	if _, err := os.Stat(ownDirectory); err != nil {
		t.Skip("it needs a path that is another directory for each process")
	}
	f := startManaged(t, "-client|kill", "-client|list").startNodes(2, settings{"data": ownDirectory + "/data", "redis.timeout": "2s"})
	n, other := f.nodes[0], f.nodes[1]
	n.dial().want("SET {c}k v", "OK")
	other.Kill()
	id := n.startMove(moveTo("c", "big"))
	n.awaitMove(id, noting("waiting for node n1"))
	other.Restart() // in the same seat
	n.wantEnd(id, apiv1.MoveDone)
}

func TestJournalOfANodeThatCameAndWent(t *testing.T) {
	t.Parallel()
	f := startManaged(t, "-client").startNodes(2)
	n, brief := f.nodes[0], f.nodes[1]
	brief.Stop(syscall.SIGTERM)
	n.dial().want("SET {c}k old", "OK")

	id := f.stopAt(whileCopying, moveTo("c", "big"), "b")
	f.shards["b"].Do("ACL", "SETUSER", "default", "-sadd") // so that its last report is sure not to arrive
	brief.Restart()
	brief.dial().want("SET {c}k new", "OK")
	brief.Stop(syscall.SIGTERM)
	f.shards["b"].Do("ACL", "SETUSER", "default", "+sadd")
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	n.dial().want("GET {c}k", "new")
}

func TestDeposedMoverLeavesTheJournalAlone(t *testing.T) {
	t.Parallel()
	f := startManaged(t, "-client").startNodes(2)
	old, heir := f.nodes[0], f.nodes[1]
	redis, toTarget := f.redisSettings(false), testenv.StartRelay(t, f.shards["big"].Addr)
	redis["dedicated"] = settings{"big": "redis://" + toTarget.Addr}
	heir.Configure(configuration(redis, tenantsByTag, settings{"node": "n1", "etcd": []string{f.etcd.URL}}))
	heir.Restart()
	c := heir.dial()
	c.want("SET {c}k old", "OK")

	// Each has copied the key, and is about to read the journal.
	toTarget.HoldReplyTo("REPLACE")
	id := f.stopAt(whileCopying, moveTo("c", "big"), "b")
	f.toEtcd[0].Refuse()
	await(t, "the other node to take over", func() bool { return toTarget.Holding(testenv.ToClient) })
	c.want("SET {c}k new", "OK")
	await(t, "the write to be reported", func() bool { return f.shards["b"].Do("SCARD", signpostKey+":written").Text == "1" })

	f.goOn()
	await(t, "the old mover to give up", func() bool { return strings.Contains(old.Output(), "a move was interrupted") })
	toTarget.Restore()
	heir.wantEnd(id, apiv1.MoveDone)
	c.want("GET {c}k", "new")
}
