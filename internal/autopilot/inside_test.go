package autopilot

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

func insideOf(hosts ...sqlwatch.Sample) *inside {
	v, at := newInside("main"), time.Now()
	v.take(Sample{At: at}, sqlwatch.Second{Store: "main", At: at, Hosts: hosts, Rows: sqlwatch.LoadOf(hosts[0])})
	return v
}

func TestAStoreIsUnknownWithoutItsPrimary(t *testing.T) {
	const silent = "the server does not answer"
	if insideOf(sqlwatch.Sample{Primary: true, Error: silent}, sqlwatch.Sample{}).known {
		t.Error("a replica stands for its primary")
	}
	if !insideOf(sqlwatch.Sample{Primary: true}, sqlwatch.Sample{Error: silent}).known {
		t.Error("a lost replica hides the primary")
	}
}

func TestNoCancelIsOfferedThatWouldReachOnlyThoseWhoWait(t *testing.T) {
	culprit := apiv1.Culprit{Class: "SyncJob"}
	for state, want := range map[sqlwatch.State]bool{sqlwatch.Idle: false, sqlwatch.IdleInTransaction: true} {
		root := sqlwatch.Session{ID: 1, Who: sqlwatch.Who{Job: culprit.Class}, State: state, Age: time.Minute, Blocks: 5}
		remedy := insideOf(sqlwatch.Sample{Sessions: []sqlwatch.Session{root}}).cancel(culprit, accusedOf(culprit).party)
		if (remedy != nil) != want {
			t.Errorf("against a holder that is %s: %+v", state, remedy)
		}
	}
}

func TestALoopIsAHolderOnlyInALongTransaction(t *testing.T) {
	culprit := apiv1.Culprit{Class: "SyncJob"}
	for open, want := range map[time.Duration]bool{time.Millisecond: false, time.Minute: true} {
		root := sqlwatch.Session{
			ID: 1, Who: sqlwatch.Who{Job: culprit.Class}, State: sqlwatch.IdleInTransaction,
			Loop: time.Minute, TransactionAge: open, Blocks: 5,
		}
		remedy := insideOf(sqlwatch.Sample{Sessions: []sqlwatch.Session{root}}).cancel(culprit, accusedOf(culprit).party)
		if (remedy != nil) != want || want && !strings.HasSuffix(remedy.Request.Target, `"SyncJob" loops`) {
			t.Errorf("open for %s: %+v", open, remedy)
		}
	}
}

func TestARuleThatIsWiderThanItsCulpritKeepsOffTheExempt(t *testing.T) {
	limit := func(tenant string) apiv1.Suggestion {
		return apiv1.Suggestion{JobRule: &apiv1.JobRule{Action: "limit", Class: "ReportJob", Tenant: tenant, Adapt: "main"}}
	}
	byQuery := apiv1.Suggestion{Request: new(apiv1.CancelRule{Store: "main", Query: "0000000a"}.Request())}
	byJob := apiv1.Suggestion{Request: new(apiv1.CancelRule{Store: "main", Job: "ReportJob", Tenant: "acme"}.Request())}
	tenants, classes := Settings{ExemptTenants: []string{"globex"}}, Settings{ExemptClasses: []string{"OrderJob"}}
	for i, c := range []struct {
		settings   Settings
		suggestion apiv1.Suggestion
		objects    bool
	}{
		{tenants, limit("acme"), false},
		{tenants, limit(""), true},
		{Settings{}, limit(""), true},
		{tenants, byJob, false},
		{classes, byJob, false},
		{tenants, byQuery, true},
		{classes, byQuery, true},
	} {
		in := apiv1.Incident{Culprit: &apiv1.Culprit{Class: "ReportJob", Tenant: "acme"}, Suggestion: &c.suggestion}
		if got := NewPolicy(c.settings, nil, nil).exemption(in); (got != "") != c.objects {
			t.Errorf("case %d: the objection is %q", i, got)
		}
	}
}

func TestNoCancelIsOfferedByAQueryThatOthersRunToo(t *testing.T) {
	for _, c := range []struct {
		query, othersQuery string
		want               bool
	}{{"0000000a", "0000000b", true}, {"0000000a", "0000000a", false}, {sqlwatch.UnreadableID, "0000000b", false}} {
		culprit := apiv1.Culprit{App: "web", Query: c.query}
		root := sqlwatch.Session{ID: 1, Who: sqlwatch.Who{App: "web", QueryID: c.query}, State: sqlwatch.Running, Age: time.Minute, Blocks: 5}
		other := sqlwatch.Session{ID: 2, Who: sqlwatch.Who{Job: "OrderJob", QueryID: c.othersQuery}, State: sqlwatch.Running}
		remedy := insideOf(sqlwatch.Sample{Sessions: []sqlwatch.Session{root, other}}).cancel(culprit, accusedOf(culprit).party)
		if (remedy != nil) != c.want {
			t.Errorf("%+v: %+v", c, remedy)
		}
	}
}

func TestAJobThatIsParkedForAMomentDoesNotKeepALimit(t *testing.T) {
	for oldest, want := range map[time.Duration]bool{20 * time.Millisecond: false, time.Second: true} {
		p := newDesk(defaults()).policy
		if got := p.read(Limit{Held: 1, Oldest: oldest}, nil).held; got != want {
			t.Errorf("parked for %s, it counts as held: %v", oldest, got)
		}
	}
}
