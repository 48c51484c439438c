package jobtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAnAdaptiveLimitWorksOffCheapJobs(t *testing.T) {
	t.Parallel()
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	r := start(t, wire, settings{"stores": settings{"main": settings{"primary": db.URL}}})
	r.sidekiq(testenv.SidekiqOptions{})
	if _, stderr, err := r.try("jobs", "rule", "limit", "--tenant", "a", "--adapt", "mian"); err == nil || !strings.Contains(stderr, "main") {
		t.Errorf("a store that is not there gave %v: %s", err, stderr)
	}
	r.heatsink("jobs", "rule", "limit", "--tenant", "a", "--adapt", "main")
	r.push(batch("a", 300)...) // At its first pace these would take ten minutes.
	r.awaitOnce("a", 300)
	if list := r.heatsink("jobs", "rule", "list"); !strings.Contains(list, "(now ") {
		t.Errorf("the list has no pace:\n%s", list)
	}
}

func TestAutopilotLimitsAndCancelsTheTenantWhoseQueriesHoldEveryWorker(t *testing.T) {
	t.Parallel()
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	r := start(t, wire, settings{
		"stores": settings{"main": settings{"primary": db.URL}}, "autopilot": "act", "incidents": settings{"cancel": true},
		"log": settings{"level": "debug"},
	})
	r.sidekiq(testenv.SidekiqOptions{})
	await(t, "autopilot knows what is usual", true, func() bool { return strings.Count(r.node.Output(), "autopilot's sample") > 15 })
	for i := range 12 {
		r.push(testenv.SidekiqJob("default", "SQLJob", "a", i, db.URL, "/*job='SQLJob',tenant='a'*/ SELECT SLEEP(600)"))
	}
	r.push(batch("b", 20)...)
	r.awaitOnce("b", 20)

	testenv.Eventually(t, "the incident to be contained", func() error {
		list, err := r.client.Incidents(t.Context())
		if err != nil || len(list.Incidents) != 1 || list.Incidents[0].State != "contained" {
			return errors.Join(err, fmt.Errorf("the incidents are %+v", list.Incidents))
		}
		equal(t, "the kind", list.Incidents[0].Kind, "overloaded_store")
		equal(t, "the culprit", list.Incidents[0].Culprit.Text, "SQLJob jobs of tenant a")
		return nil
	})
	limits := func(iv heatsink.Intervention) bool {
		return iv.Target == "class=SQLJob tenant=a" && iv.Params["adapt"] == "main"
	}
	equal(t, "the limit stays", slices.ContainsFunc(must(r.client.Active(t.Context())), limits), true)
}
