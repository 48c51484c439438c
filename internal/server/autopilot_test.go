package server

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestASuggestionOverrulesNoIntervention(t *testing.T) {
	n := startTestNode(t, fmt.Sprintf("redis: {shards: {a: %q}}\ntenants: {key: 't:<tenant>:*'}\njobs: {tenant: {default: args.0}}", testenv.StartRedis(t).URL()))
	type request = apiv1.InterventionRequest
	limit := func(class, tenant string, rate float64) request {
		return jobrule.Request(jobs.Rule{Action: jobs.Limit, Class: class, Tenant: tenant, Rate: rate})
	}
	capped := func(tenant string) request {
		return request{Kind: apiv1.KindCap, Target: tenant, Params: map[string]string{"rate": "100/s"}}
	}
	for name, c := range map[string]struct {
		inForce, suggested request
		refused            bool
	}{
		"the same limit":           {limit("Import", "acme", 500), limit("Import", "acme", 5), true},
		"a wider, tighter limit":   {limit("Imp*", "", 1), limit("Import", "acme", 5), true},
		"a wider, looser limit":    {limit("Imp*", "", 500), limit("Import", "acme", 5), false},
		"a limit on another class": {limit("Report", "", 1), limit("Import", "acme", 5), false},
		"the same cap":             {capped("acme"), capped("acme"), true},
		"another tenant's cap":     {capped("acme2"), capped("acme"), false},
	} {
		for _, actor := range []string{apiv1.AutopilotActor, "kim"} {
			first, err := n.env.Interventions.Add(t.Context(), "sam", c.inForce)
			if err != nil {
				t.Fatal(err)
			}
			_, err = n.env.Interventions.Add(t.Context(), actor, c.suggested)
			if refused := errors.Is(err, intervention.ErrOverrules) && strings.Contains(err.Error(), first.ID); refused != c.refused || err != nil && !refused {
				t.Errorf("%s, with %s in force: %v", actor, name, err)
			}
			for _, iv := range n.env.Interventions.Active() {
				if _, err := n.client().Undo(t.Context(), iv.ID); err != nil {
					t.Fatal(err)
				}
			}
		}
	}
}

// Otherwise a cap that works would open an incident for a skewed shard.
func TestWhatACapRefusesIsNoLoad(t *testing.T) {
	n := startTestNode(t, fmt.Sprintf("redis: {shards: {a: %q}}\ntenants: {key: 't:<tenant>:*'}", testenv.StartRedis(t).URL()))
	capped := apiv1.InterventionRequest{Kind: apiv1.KindCap, Target: "acme", Params: map[string]string{"rate": "1/s"}}
	if _, err := n.env.Interventions.Add(t.Context(), "sam", capped); err != nil {
		t.Fatal(err)
	}
	conn, commands := testenv.DialRedis(t, n.RedisAddr()), slices.Repeat([][]string{{"GET", "t:acme:k"}, {"GET", "t:globex:k"}}, 100)
	testenv.Eventually(t, "only the other tenant's requests to count", func() error {
		err := conn.Send(commands...)
		for i := 0; i < len(commands) && err == nil; i++ {
			_, err = conn.Receive()
		}
		rates := map[string]float64{}
		for _, k := range n.top().Keys {
			rates[k.Key] = k.Requests
		}
		if err == nil && rates["t:acme:k"] >= rates["t:globex:k"]/4 {
			err = fmt.Errorf("the rates are %v", rates)
		}
		return err
	})
}

func TestAutopilotSettings(t *testing.T) {
	n := startTestNode(t, "")
	for _, c := range [][2]string{{"", "suggest"}, {"autopilot: off", "off"}, {"autopilot: act", "act"}} {
		n.reload(c[0])
		if list, err := n.client().Incidents(t.Context()); err != nil || list.Autopilot != c[1] {
			t.Errorf("with %q the mode is %q: %v", c[0], list.Autopilot, err)
		}
	}
	_, err := n.load("autopilot: true\nincidents: {webhook: hooks.example.com/s3cr3t, watch: 0s, exempt: {classes: ['[a'], tenants: ['']}}")
	wantText(t, err, "autopilot: must be suggest, act or off", "incidents.webhook: must be a URL", "incidents.watch", "exempt.classes[0]", "exempt.tenants[0]")
	if strings.Contains(fmt.Sprint(err), "s3cr3t") {
		t.Errorf("the error gives the webhook away: %v", err)
	}
}
