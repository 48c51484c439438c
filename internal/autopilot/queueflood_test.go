package autopilot

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
)

// evenly is a kind of job that is spread over its queue.
func evenly(class, tenant string, count, usual float64) jobengine.Waiting {
	return jobengine.Waiting{
		Class: class, Tenant: tenant, Count: count, Older: count / 2, Usual: usual, Waited: 30 * time.Second,
	}
}

func TestWhoIsBlamedForALongQueue(t *testing.T) {
	block := func(class, tenant string, count float64) jobengine.Waiting {
		return jobengine.Waiting{Class: class, Tenant: tenant, Count: count, Older: count / 2, Waited: 5 * time.Second}
	}
	behind := func(class, tenant string, ahead float64) jobengine.Waiting {
		return jobengine.Waiting{
			Class: class, Tenant: tenant, Count: 5, Usual: 60, Waited: 3 * time.Second, Ahead: ahead,
		}
	}
	var importers, everyone []jobengine.Waiting
	for i := range 20 {
		importers = append(importers, block("ImportJob", fmt.Sprint(i), 2500))
		everyone = append(everyone, evenly("SyncJob", fmt.Sprint(i), 2500, 0), evenly("MailJob", fmt.Sprint(i), 20, 0))
	}
	flood, quiet := block("SyncJob", "acme", 50_000), behind("SyncJob", "b", 50_000)
	biggest, arrived := flood, quiet
	biggest.Usual, arrived.Waited = 19_000, time.Second
	for name, c := range map[string]struct {
		kinds []jobengine.Waiting
		fair  bool
		want  string
	}{
		"a tenant's flood":     {kinds: []jobengine.Waiting{flood, quiet}, want: "tenant acme"},
		"the biggest tenant's": {kinds: []jobengine.Waiting{biggest, quiet}, want: "tenant acme"},
		"a class with no tenant": {
			kinds: []jobengine.Waiting{block("SyncJob", "", 50_000), quiet}, want: "class SyncJob",
		},
		"a class of many": {kinds: append(importers, behind("MailJob", "b", 50_000)), want: "class ImportJob"},
		"far above its usual": {
			kinds: []jobengine.Waiting{evenly("SyncJob", "acme", 9000, 100), evenly("SyncJob", "b", 1000, 100)},
			want:  "tenant acme",
		},
		"its only tenant":   {kinds: []jobengine.Waiting{flood, behind("MailJob", "acme", 50_000)}},
		"long for everyone": {kinds: everyone},
		"the usual mix": {
			kinds: []jobengine.Waiting{evenly("SyncJob", "a", 9300, 930), evenly("SyncJob", "b", 700, 70)},
		},
		"soon over":            {kinds: []jobengine.Waiting{block("SyncJob", "acme", 300), behind("SyncJob", "b", 300)}},
		"others have not yet":  {kinds: []jobengine.Waiting{flood, arrived}},
		"a rule is in force":   {kinds: []jobengine.Waiting{flood, quiet}, fair: true},
		"nothing of its kinds": {},
	} {
		var got string
		queues := []jobengine.QueueState{{Name: "low", Fair: c.fair, Drain: 100, Kinds: c.kinds}}
		for _, a := range new(QueueFloods).Judge(queues) {
			got += a.Culprit.Text
			if r := a.Remedy.Request; r.Kind != "fair" || r.Target != "queue=low" {
				t.Errorf("%s: the remedy is %+v", name, r)
			}
		}
		if got != c.want {
			t.Errorf("%s: blamed %q, want %q", name, got, c.want)
		}
	}
}

func TestAQueueIsNotMadeFairUnaskedBehindTheAppsBack(t *testing.T) {
	kinds := []jobengine.Waiting{evenly("SyncJob", "acme", 50_000, 0), evenly("SyncJob", "b", 10, 0)}
	for _, direct := range []bool{false, true} {
		alarms := (&QueueFloods{Direct: direct}).Judge([]jobengine.QueueState{{Name: "q", Kinds: kinds}})
		if len(alarms) != 1 || alarms[0].Culprit.Strong == direct {
			t.Errorf("direct: %t, and the alarms are %+v", direct, alarms)
		}
	}
}

func TestAutopilotMayMakeAQueueFairAgainstOneTenant(t *testing.T) {
	kinds := []jobengine.Waiting{evenly("SyncJob", "acme", 50_000, 0), evenly("SyncJob", "b", 10, 0)}
	a := new(QueueFloods).Judge([]jobengine.QueueState{{Name: "q", Kinds: kinds}})[0]
	in := apiv1.Incident{Kind: a.Kind, Culprit: &a.Culprit}
	in.Suggestion = suggest("i1", finding{culprit: a.Culprit, remedy: a.Remedy}, time.Minute)
	if why := newDesk(defaults()).policy.exemption(in); why != "" {
		t.Errorf("autopilot declines: %s", why)
	}
}

func TestAQueueFloodLastsUntilOthersNoLongerWait(t *testing.T) {
	var f QueueFloods
	flood := jobengine.Waiting{Class: "SyncJob", Tenant: "acme", Count: 5000, Older: 2500, Waited: time.Minute}
	others := jobengine.Waiting{Class: "SyncJob", Tenant: "b", Count: 10, Waited: time.Minute, Ahead: 5000}
	raised := func(fair bool) bool {
		kinds := []jobengine.Waiting{flood, others}
		return len(f.Judge([]jobengine.QueueState{{Name: "q", Fair: fair, Drain: 100, Kinds: kinds}})) == 1
	}
	if !raised(false) {
		t.Fatal("no alarm was raised")
	}
	others.Count, others.Older, flood.Count = 4000, 1000, 4500
	if !raised(false) || !raised(true) {
		t.Error("it ended while others' jobs piled up, or before the rule had taken them in")
	}
	if f.Judge(nil); raised(false) {
		t.Error("it came back with no culprit")
	}
}
