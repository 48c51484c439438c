package proxytest

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// byCostAlone leaves the threshold where no key of these tests is hot by its rate.
var byCostAlone = settings{"hot.threshold": "1000000/s", "tenants": settings{"key": "t:<tenant>:*"}}

// repeat has a new client send a command until the test ends, whatever the replies.
func (n *node) repeat(name string, command func(i int) string) {
	c, i := n.dial(), 0
	c.want("CLIENT SETNAME "+name, "OK")
	startTraffic(n.t, func() error {
		i++
		_, err := c.Do(split(command(i))...)
		return err
	})
}

func always(command string) func(int) string { return func(int) string { return command } }

func (n *node) awaitTop(what string, holds func(heatsink.Top) bool) (top heatsink.Top) {
	n.t.Helper()
	testenv.Eventually(n.t, what, func() (err error) {
		top, err = n.api().Top(n.t.Context(), heatsink.TopOptions{Sort: "cost"})
		if err == nil && (len(top.Keys) == 0 || !holds(top)) {
			err = fmt.Errorf("top is %.3000s", fmt.Sprintf("%+v %+v %+v", top.Commands, top.Tenants, top.Keys))
		}
		return err
	})
	return top
}

func TestACostlyReadIsCachedByItselfAndRankedFirst(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, byCostAlone)
	redis.Do("EVAL", "for i = 1, 20000 do redis.call('HSET', 't:acme:big', i, i) end", "0")
	n.repeat("reader", always("HGETALL t:acme:big"))
	n.repeat("bystander", always("HGETALL t:hooli:small"))
	n.awaitTop("the hash to be cached", func(top heatsink.Top) bool {
		k := top.Keys[0]
		return k.Key == "t:acme:big" && k.Hot && slices.Contains(k.Actions, "cached") && k.CostSaved > k.Cost/2 &&
			top.Tenants[0].Tenant == "acme"
	})
	redis.Do("DEL", "t:acme:big")
	n.dial().want("HGETALL t:acme:big", "[]")
}

func TestScriptsThatOnlyWaitedAreNotCostly(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, byCostAlone)
	redis.Do("CONFIG", "SET", "slowlog-log-slower-than", "-1")
	const script = "EVAL 'for i = 1, ARGV[1] do end' 1 "
	n.repeat("slow", always(script+"t:acme:report 1000000"))
	for range 3 {
		n.repeat("quick", func(i int) string { return fmt.Sprint(script, "t:hooli:", i, " 1") })
	}
	n.awaitTop("the slow script to stand out", func(top heatsink.Top) bool {
		return top.Keys[0].Key == "t:acme:report" && len(top.Tenants) == 2 && top.Tenants[0].Tenant == "acme" &&
			top.Tenants[0].Cost > 4*top.Tenants[1].Cost && top.Commands[0].Clients[0].Name == "slow"
	})
}

func TestALoopOfKEYSIsNamedAndCanBeBlocked(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, byCostAlone, settings{"autopilot": "act"})
	redis.Do("EVAL", "for i = 1, 200000 do redis.call('SET', i, '') end", "0")
	n.repeat("sweeper", always("KEYS *none*"))
	n.repeat("bystander", always("GET k"))

	var incident heatsink.Incident
	testenv.Eventually(t, "an incident", func() error {
		list, err := n.api().Incidents(t.Context())
		if err != nil || len(list.Incidents) != 1 {
			return fmt.Errorf("got %+v: %w", list, err)
		}
		incident = list.Incidents[0]
		return nil
	})
	c := n.dial()
	if incident.Kind != "costly_command" || incident.Subject != "KEYS" || incident.Action != nil ||
		!strings.Contains(incident.Summary, "(sweeper)") ||
		!strings.HasPrefix(incident.Suggestion.Command, "heatsink hot block KEYS --for") {
		t.Fatalf("the incident is %+v", incident)
	}
	if list := c.do("CLIENT LIST").Text; !strings.Contains(list, " addr="+incident.Culprit.Client+" ") {
		t.Errorf("%s is not among the clients:\n%s", incident.Culprit.Client, list)
	}
	n.awaitTop("the slow call", func(top heatsink.Top) bool {
		return len(top.Slow) > 0 && slices.ContainsFunc(top.Slow, func(c heatsink.SlowCall) bool {
			return c.Command == "keys" && c.Client.Name == "sweeper"
		})
	})

	incident, err := n.api().ApplySuggestion(t.Context(), incident.ID)
	must(t, err)
	c.want("keys 7", "(error) ERR heatsink: KEYS is blocked, by intervention "+incident.Action.Intervention)
	_, err = n.api().Undo(t.Context(), incident.Action.Intervention)
	must(t, err)
	c.want("KEYS 7", "[7]")
}

func TestABlockRefusesWholeCommandsAndTransactions(t *testing.T) {
	t.Parallel()
	const blocked = "(error) ERR heatsink: *"
	for _, kind := range []string{oneShard, threeShards} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			n := startNode(t, startBackend(t, kind).settings)
			c := n.dial()
			c.want("MSET {a}x 1 {b}x 1 {c}kept 1", "OK")
			for _, target := range []string{"del *kept", "Keys *", "config|set", "MONITOR", "subscribe", "BLPOP q", "scan"} {
				n.intervene("block", target)
			}
			if top, _ := n.api().Top(t.Context(), heatsink.TopOptions{}); !slices.Contains(top.Nodes[0].Notices,
				"the block of DEL *kept has matched no request yet") {
				t.Errorf("the notices are %q", top.Nodes[0].Notices)
			}

			c.send("DEL {a}x {b}x {c}kept", "EXISTS {a}x {b}x {c}kept", "KEYS *", "SCAN 0", "DEL {a}x")
			c.expect(blocked, "3", blocked, blocked, "1")
			c.send("MULTI", "SET {c}y 1", "DEL {c}kept", "EXEC", "EXISTS {c}y {c}kept")
			c.expect("OK", "QUEUED", "QUEUED", blocked, "1")
			c.send("CONFIG SET hz 11", "CONFIG GET hz", "MONITOR", "SUBSCRIBE c", "BLPOP q 0", "GET {c}kept")
			c.expect(blocked, "[hz 10]", blocked, blocked, blocked, "1")

			for target, want := range map[string]string{
				"": "needs a command", "KYES": "no Redis command", "EXEC": "cannot be blocked", "GET|X": "no subcommands",
				"KEYS user:*": "names no key", "GET [": "[", "CONFIG|SETT": `no subcommand "SETT"`,
			} {
				_, err := n.api().Intervene(t.Context(), heatsink.InterventionRequest{Kind: "block", Target: target})
				if err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("a block of %q gave %v, want %q", target, err, want)
				}
			}
		})
	}
}
