package proxytest

import (
	"slices"
	"testing"
)

func TestLeavingEveryShardChannel(t *testing.T) {
	t.Parallel()
	n := startNode(t, startBackend(t, onCluster).settings)
	c, publisher := n.dial(), n.dial()
	for _, tag := range tags {
		c.want("SSUBSCRIBE "+tag, "[ssubscribe "+tag+" *")
	}
	c.send("SUNSUBSCRIBE", "GET k")
	c.expect("[sunsubscribe {b} 2]", "[sunsubscribe {c} 1]", "[sunsubscribe {a} 0]", "(nil)")
	for _, tag := range tags {
		publisher.want("SPUBLISH "+tag+" hello", "0")
	}
}

func TestReadsBehindAnMGetThatAMigrationSplits(t *testing.T) {
	t.Parallel()
	b := startBackend(t, onCluster)
	c := startNode(t, b.settings, settings{"hot.threshold": "1000000/s"}).dial()
	c.want("MSET {b}x 1 {b}y 2", "OK")
	pipeline := slices.Repeat([]string{"MGET {b}x {b}y", "GET {b}x", "GET {b}y"}, 4)
	b.cluster.MoveSlot(b.cluster.Slot("{b}"), 1, func() {
		c.send(pipeline...)
		await(t, "a node to decline", func() bool {
			return b.home(0).Do("INFO", "errorstats").Field("errorstat_ASK") != ""
		})
	})
	c.expect(slices.Repeat([]string{"[1 2]", "1", "2"}, 4)...)
}
