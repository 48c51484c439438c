package cli

import (
	"math"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
)

func TestTopShowsPackagesBesideTheProxy(t *testing.T) {
	reads := func(n, saved float64) heatsink.Load { return heatsink.Load{Requests: n, Reads: n, Saved: saved} }
	apps := []heatsink.AppLoad{
		{Kind: "shield", Name: "links", Instances: 40, Total: reads(90_000, 89_000), Shards: []heatsink.ShardLoad{{Name: "source"}},
			Keys: []heatsink.KeyLoad{{Key: "launch", Shard: "source", Load: reads(80_000, 79_999)}}},
		{Kind: "shard", Name: "\x1b[2J", Instances: 2, Total: reads(100, 0), Shards: []heatsink.ShardLoad{{Name: "x", Load: reads(25, 0)}, {Name: "y", Load: reads(75, 0)}},
			Keys: []heatsink.KeyLoad{{Key: "acme", Shard: "y", Load: reads(70, 0)}}},
	}
	render := func(top heatsink.Top) string {
		top.Apps = apps
		page := topPage{top: withAppKeys(top, heatsink.TopOptions{Sort: "requests", Limit: 3}), width: math.MaxInt}
		return page.plain()
	}
	const table = `
PACKAGE  NAME     INSTANCES  REQ/S  SAVED/S  SAVED  BUSIEST SHARD
shield   links           40  90.0k    89.0k    98%  -
shard    \x1b[2J          2    100        0     0%  y (75%)
`
	const keys = `
READS/S  WRITES/S  BYTES/S  SAVED/S  SHARD  ACTION         KEY
  80.0k         0        0    80.0k  -      shield links   launch
  50.0k         0     3.2M    50.0k  a      cached         link:viral
     70         0        0        0  y      shard \x1b[2J  acme`
	if got := render(sampleTop()); !strings.Contains(got, table) || !strings.HasSuffix(got, keys) {
		t.Errorf("got:\n%s", got)
	}
	if got := render(heatsink.Top{}); !strings.HasPrefix(got, "This node runs no Redis proxy") || !strings.Contains(got, table) || strings.Contains(got, "WOULD") {
		t.Errorf("with no proxy, got:\n%s", got)
	}
}
