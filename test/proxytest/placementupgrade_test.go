package proxytest

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestPlacementHoldsThroughARollingUpgrade(t *testing.T) {
	released := testenv.Released(t)
	t.Parallel()
	f := startShards(t)
	fleet := settings{"etcd": []string{testenv.StartEtcd(t, nil).URL}}
	startOld := func(redis settings, overrides ...settings) *node {
		return &node{testenv.StartNode(t, released, configuration(redis, overrides...)), t}
	}
	grown := f.listed("a", "b", "c")
	filler := startOld(f.listed("a", "b"), fleet)
	c := filler.dial()
	for i := range placedKeys {
		c.want(fmt.Sprint("SET k", i, " ", i), "OK")
	}
	filler.Stop(syscall.SIGTERM)
	old := startOld(grown, fleet, tenantsByTag, uncached)
	c = old.dial()
	c.wantPlacedKeys()

	upgraded := startNode(t, grown, fleet, tenantsByTag, uncached)
	upgraded.dial().wantPlacedKeys()
	c.until("DBSIZE", fmt.Sprint(placedKeys))
	c.want("KEYS heatsink*", "[]")
	// Even one with no state at all follows the signposts.
	lone := startOld(grown)
	lone.dial().wantPlacedKeys()
	lone.Stop(syscall.SIGTERM)

	fill(c, "c", 20)
	before := contents(c, "{c}:*")
	_, check := writeThrough(t, old, upgraded)
	upgraded.move(moveTo("c", "c"))
	old.move(moveTo("c", "b"))
	if failures := check(); failures > 0 {
		t.Errorf("%d commands failed", failures)
	}
	f.wantOnlyOn("c", "b")
	wantSame(t, contents(upgraded.dial(), "{c}:*"), before)
}
