package jobtest

import (
	"regexp"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// An incident would otherwise say that a person's rule has matched nothing.
func TestAutopilotLearnsWhatAnyRuleHasMatched(t *testing.T) {
	t.Parallel()
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	r := start(t, wire, settings{"stores": settings{"main": settings{"primary": db.URL}}, "log": settings{"level": "debug"}})
	r.sidekiq(testenv.SidekiqOptions{})
	id := r.rule(rule{Action: "quarantine", Tenant: "a"})
	r.push(batch("a", 3)...)
	counted := regexp.MustCompile(`autopilot's sample.*` + id + `\\?"?:3\b`)
	await(t, "the count is in a sample", true, func() bool { return counted.MatchString(r.node.Output()) })
}
