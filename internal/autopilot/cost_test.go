package autopilot

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// playCosts has two shards with the same requests. On the first, acme sends some and takes a share of the time.
func playCosts(d *desk, at *time.Time, seconds int, requests, cost float64) {
	for range seconds {
		*at = at.Add(time.Second)
		acme := Tenant{Name: "acme", Requests: requests, Cost: cost}
		if cost > 0.02 {
			acme.CostlyShard = "a"
		}
		d.step(Sample{
			At:      *at,
			Shards:  []Shard{{Name: "a", Requests: 2000, Cost: 0.02 + cost}, {Name: "b", Requests: 2000, Cost: 0.02}},
			Tenants: []Tenant{acme, {Name: "hooli", Requests: 3000, Cost: 0.04}},
		})
	}
}

func TestAFewCostlyRequestsAreAFlood(t *testing.T) {
	d, at := newDesk(defaults()), time.Unix(1e9, 0)
	playCosts(d, &at, 120, 1, 0.001)
	playCosts(d, &at, 5, 40, 0.7)
	if len(d.incidents) != 1 || len(d.active) != 1 || d.incidents[0].Suggestion.Cap.Rate != 3.6 {
		t.Fatalf("the incidents are %+v, and in force is %+v", d.incidents, d.active)
	}
	playCosts(d, &at, 15, 3.6, 0.063)
	if in := d.incidents[0]; in.Kind != apiv1.IncidentFlood || in.State != apiv1.IncidentContained {
		t.Errorf("the incident is %+v", in)
	}
}

func TestACapThatWouldRefuseUsualRequestsIsLeftToAPerson(t *testing.T) {
	d, at := newDesk(defaults()), time.Unix(1e9, 0)
	playCosts(d, &at, 120, 900, 0.002)
	playCosts(d, &at, 30, 920, 0.7)
	if len(d.incidents) != 1 || d.incidents[0].Culprit.Tenant != "acme" || len(d.active) != 0 {
		t.Errorf("the incidents are %+v, and in force is %+v", d.incidents, d.active)
	}
}

func TestAShardIsSkewedByCostAlone(t *testing.T) {
	d, at := newDesk(defaults()), time.Unix(1e9, 0)
	playCosts(d, &at, 60, 40, 0.7) // It always was so, which is no flood.
	if len(d.incidents) != 1 || d.incidents[0].Kind != apiv1.IncidentSkew || d.incidents[0].Culprit.Tenant != "acme" ||
		!strings.Contains(d.incidents[0].Summary, "72% of the time of shard a") {
		t.Fatalf("the incidents are %+v", d.incidents)
	}
	playCosts(d, &at, calmToEnd, 40, 0.01)
	if d.incidents[0].State != apiv1.IncidentEnded {
		t.Errorf("it is %s", d.incidents[0].State)
	}
}
