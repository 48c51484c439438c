package cli

import (
	"math"
	"regexp"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
)

func TestTopLeadsToTheClientOfACostlyCommand(t *testing.T) {
	cron := heatsink.RedisClient{Addr: "10.0.0.7:5123", Name: "cron\x1b[2J"}
	top := heatsink.Top{
		At: time.Now(), Nodes: []heatsink.Node{{}}, Keys: []heatsink.KeyLoad{{Key: "k", Load: heatsink.Load{Cost: 0.004}}},
		Commands: []heatsink.CommandLoad{
			{Command: "keys", Shard: "a", Cost: 0.71, Traced: 0.7, Calls: 9, Clients: []heatsink.ClientCost{{RedisClient: cron}}},
			{Command: "get", Shard: "a", Cost: 0.1, Calls: 50_000},
		},
		Slow: []heatsink.SlowCall{{At: time.Now().Add(-5 * time.Minute), Shard: "a", Command: "del", Key: "giant", Seconds: 0.3, Client: cron}},
	}
	for sort, byCost := range map[string]bool{"requests": false, "cost": true} {
		page := topPage{top: top, sort: sort, width: math.MaxInt}
		text := page.plain()
		for pattern, want := range map[string]bool{
			`~71% +9 +a +KEYS +10.0.0.7:5123 \(cron\\x1b\[2J\)`: true, `~0.4% .* k`: true,
			`~10% +50.0k +a +GET`: byCost, `300ms +5m0s +a +DEL +10.0.0.7:5123 .* giant`: byCost,
		} {
			if regexp.MustCompile(pattern).MatchString(text) != want {
				t.Errorf("by %s, matching %s should be %v:\n%s", sort, pattern, want, text)
			}
		}
	}
}

func TestAShortListOfTenantsKeepsEachOnesCost(t *testing.T) {
	page := topPage{sort: "cost", width: math.MaxInt, top: heatsink.Top{Tenants: []heatsink.TenantLoad{
		{Tenant: "first", Load: heatsink.Load{Cost: 0.5}},
		{Tenant: "left-out", Load: heatsink.Load{Cost: 0.3}},
		{Tenant: "capped", Load: heatsink.Load{Cost: 0.1}, Cap: &heatsink.TenantCap{Rate: 5, Refused: 1}},
	}}}
	if row := page.tenants(2)[2]; !regexp.MustCompile(`^~10% .* capped$`).MatchString(row) {
		t.Errorf("the capped tenant's row is %q", row)
	}
}
