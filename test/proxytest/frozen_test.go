package proxytest

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// The healthy shards sign these clients in, so each gets as far as a link of its own to the frozen one.
func TestClientsThatGiveUpOnOneShardAreLetGo(t *testing.T) {
	t.Parallel()
	const clients, size = 20, 512 << 10
	b := startBackend(t, threeShards)
	n := startNode(t, b.settings)
	n.dial().want("MSET {b}k 0 {c}k 1 {a}k 2", "OK")
	before := n.liveHeap()

	b.home(0).Freeze()
	defer b.home(0).Resume()
	for range clients {
		c := n.dial()
		c.want("MULTI", "OK")
		c.want("SET {b}k "+strings.Repeat("x", size), "QUEUED")
		c.send("EXEC")
		must(t, c.Close())
	}
	await(t, "their sessions to end", func() bool { return n.liveHeap() < before+clients*size/2 })
}

func TestAFrozenTargetDoesNotHoldTheMover(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n := f.nodes[0]
	fill(n.dial(), "c", 3)
	id := f.stopAt(whileCopying, moveTo("c", "big"), "b")
	f.shards["big"].Freeze()
	defer f.shards["big"].Resume()
	f.goOn()
	await(t, "the shard to be found silent", func() bool { return strings.Contains(n.Output(), "shard does not answer") })

	_, err := n.api().AbortMove(t.Context(), id)
	must(t, err)
	n.awaitMove(id, noting("shard big does not answer"))
	n.command(0, "move", "abort", "--force", id)
	n.wantEnd(id, apiv1.MoveFailed)
	n.wantRefusal(moveTo("c", "big"), "shard big does not answer")
}
