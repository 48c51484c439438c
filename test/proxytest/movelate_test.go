package proxytest

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func TestOldCopyThatIsWrittenAfterItsLastCopyStays(t *testing.T) {
	t.Parallel()
	for name, when := range map[string]struct {
		point  string
		forbid []string
		// lastMoment puts the write between the mover's last look at the changes and its deletion.
		lastMoment bool
	}{
		"during the hold":    {point: whileHolding},
		"after the switch":   {point: afterSwitch},
		"at the last moment": {point: afterSwitch, lastMoment: true},
		"without tracking":   {point: afterSwitch, forbid: []string{"-client|tracking"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startManaged(t, when.forbid...).startNodes(1, uncached)
			n, c, old := f.nodes[0], f.nodes[0].dial(), dial(t, f.shards["b"].Addr)
			c.want("SET {c}:late old", "OK")
			c.want("SET {c}:quiet old", "OK")

			id := f.stopAt(when.point, moveTo("c", "big"), "b")
			const write = "MSET {c}:late new {c}:born new"
			if when.lastMoment {
				awaitPaused := func(command string) {
					await(t, command, func() bool { return strings.Contains(f.shards["b"].Do("CLIENT", "LIST").Text, "cmd="+command) })
				}
				f.shards["b"].Do("CLIENT", "PAUSE", "600000", "WRITE")
				old.send(write)
				awaitPaused("mset")
				f.goOn()
				awaitPaused("unlink")
				f.shards["b"].Do("CLIENT", "UNPAUSE")
				old.expect("OK")
			} else {
				old.want(write, "OK")
				f.goOn()
			}
			n.wantEnd(id, apiv1.MoveDone)

			old.want("MGET {c}:late {c}:born", "[new new]")
			old.want("EXISTS {c}:quiet", "0")
			c.want("MGET {c}:late {c}:quiet", "[old old]")
			await(t, "an incident", func() bool {
				return strings.Contains(n.Get("/v1/incidents"), "is in database 0 of shard b, but is served from shard big")
			})
		})
	}
}

func TestMoveSaysWhenOldCopiesWereNotWatched(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n := f.nodes[0]
	n.dial().want("SET {c}k v", "OK")
	const unwatched = "was not watched"
	warnings := func(id string) string { return strings.Join(n.wantEnd(id, apiv1.MoveDone).Warnings, "\n") }

	id := f.stopAt(afterSwitch, moveTo("c", "big"), "b")
	f.relays["b"].Cut()
	f.goOn()
	if got := warnings(id); !strings.Contains(got, "shard b "+unwatched) {
		t.Errorf("after its links were cut, the warnings are %q", got)
	}
	f.wantOnlyOn("c", "big")

	if got := warnings(n.startMove(moveTo("c", "a"))); strings.Contains(got, unwatched) {
		t.Errorf("with no fault, the warnings are %q", got)
	}
}
