package autopilot

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

// A mishap happens to a shop. Its culprit has had an ordinary day until then.
type mishap struct {
	name string
	// begin returns the stream that is to blame, or nil if nothing should be done.
	begin func(s *shop, reports *stream) *stream
	// limited says that the remedy is a limit, and lingers that nothing but cancelling ends the harm.
	limited, lingers bool
}

func (s *shop) once(st *stream) *stream {
	s.arrive(s.add(st))
	return st
}

func slowReports(s *shop, reports *stream) *stream {
	reports.wait = s.between(1.5, 2.5) * float64(s.workers) / reports.rate
	mail := s.add(&stream{class: "MailJob", tenant: "globex", rate: 8, habits: habits{outside: 0.02}})
	mail.enqueued++
	return reports
}

func fiveMinuteQueries(_ *shop, reports *stream) *stream {
	reports.wait = 300
	return reports
}

func idleHolder(seconds float64) func(*shop, *stream) *stream {
	return func(s *shop, _ *stream) *stream {
		return s.once(&stream{class: "SettleJob", tenant: "acme", habits: habits{idle: seconds, locks: true}})
	}
}

func mishaps() []mishap {
	return []mishap{
		{name: "slow reports beside more mail", limited: true, begin: slowReports},
		{name: "five-minute queries", limited: true, lingers: true, begin: fiveMinuteQueries},
		{name: "an idle holder", lingers: true, begin: idleHolder(600)},
		{name: "a lock that clears", lingers: true, begin: idleHolder(15)},
		{name: "a missing index", limited: true, begin: func(s *shop, reports *stream) *stream {
			reports.cpu = s.between(1.5, 3) * float64(s.cores) / reports.rate
			return reports
		}},
		{name: "a cheap query in a loop", limited: true, lingers: true, begin: func(s *shop, reports *stream) *stream {
			reports.habits = habits{wait: s.between(3, 60), loops: s.between(0.02, 0.8)}
			return reports
		}},
		{name: "exhausted connections", limited: true, begin: func(s *shop, reports *stream) *stream {
			reports.outside, reports.connections = 0.7, 25
			return reports
		}},
		{name: "a query from the web", lingers: true, begin: func(s *shop, _ *stream) *stream {
			return s.add(&stream{rate: s.between(2, 12), habits: habits{cpu: 30, connections: 1}})
		}},
		{name: "a backup and a long report", begin: func(s *shop, _ *stream) *stream {
			s.once(&stream{protected: "backup", habits: habits{wait: 100}})
			s.once(&stream{class: "YearEndJob", tenant: "acme", habits: habits{cpu: 100}})
			return nil
		}},
		{name: "a flood that runs no SQL", begin: func(s *shop, _ *stream) *stream {
			s.add(&stream{class: "MailJob", rate: 2.2 * float64(s.workers), habits: habits{outside: 0.5}})
			return nil
		}},
	}
}

const faultLasts = 40 // seconds

// A trial is one mishap in one shop.
type trial struct {
	*shop
	reports, culprit *stream
	began            time.Time
	// asked and served are the bystanders' work so far, by the second from the start.
	asked, served []int
}

func begin(seed uint64, m mishap, settings Settings, prepare ...func(*shop)) *trial {
	s := newShop(seed, settings)
	reports := s.add(&stream{class: "ReportJob", tenant: "acme", rate: s.between(0.8, 1.5) * float64(s.workers), habits: habits{cpu: 0.005}})
	for _, f := range prepare {
		f(s)
	}
	s.run(15 + s.random.IntN(15))
	return &trial{shop: s, reports: reports, culprit: m.begin(s, reports), began: s.now}
}

// fix ends the cause. Statements that have begun go on for a few seconds.
func (tr *trial) fix() {
	tr.reports.habits = habits{cpu: 0.005}
	for _, st := range tr.streams {
		if st.class == "MailJob" || st == tr.culprit && st != tr.reports {
			st.rate, st.habits = 0, habits{}
		}
	}
	for _, t := range tr.tasks {
		t.left.cpu, t.left.wait, t.left.idle = min(t.left.cpu, 0.5), min(t.left.wait, 3), min(t.left.idle, 3)
	}
}

// suffer lets the fault last, and notes how the bystanders fare.
func (tr *trial) suffer() {
	for second := 0; ; second++ {
		var asked, served int
		for _, st := range tr.streams {
			if st != tr.culprit && st.class != "MailJob" {
				asked, served = asked+st.arrived, served+st.done
			}
		}
		tr.asked, tr.served = append(tr.asked, asked), append(tr.served, served)
		if second == faultLasts {
			return
		}
		tr.run(1)
	}
}

// keepUp reports whether the bystanders got nine tenths of their work done between two seconds.
func (tr *trial) keepUp(from, to int) bool {
	return 10*(tr.served[to]-tr.served[from]) >= 9*(tr.asked[to]-tr.asked[from])
}

// firstBehind is the end of the first second in which they did not, as arrivals are random and a fault may be slow to bite.
func (tr *trial) firstBehind() (second int) {
	for second = 1; second < faultLasts && tr.keepUp(second-1, second); {
		second++
	}
	return second
}

// back is, as on the game day, the end of their first two good seconds after a time, if they keep that up.
func (tr *trial) back(after int) (second int) {
	for second = after + 2; second < faultLasts; second++ {
		if tr.keepUp(second-2, second) && tr.keepUp(second, faultLasts) {
			break
		}
	}
	return second
}

func (tr *trial) expectTargets(t *testing.T, m mishap) {
	t.Helper()
	acted := faultLasts
	if at := tr.steps(apiv1.StepActed); len(at) > 0 {
		acted = int(at[0].Seconds())
	}
	if m.limited {
		tr.expect(t, acted <= max(3, tr.firstBehind()), "limited after %d s", acted)
	}
	if m.lingers && !tr.policy.Cancel || acted == faultLasts && tr.keepUp(0, faultLasts) {
		return
	}
	allowed := 10
	if tr.culprit.class == "" { // Requests pile up for many seconds before they hurt.
		allowed += tr.firstBehind()
	}
	tr.expect(t, tr.back(acted) <= allowed, "the others were back after %d s", tr.back(acted))
	tr.expect(t, acted > faultLasts/2 || len(tr.steps(apiv1.StepContained)) > 0, "it never said that it helped")
}

func (tr *trial) steps(what string) (at []time.Duration) {
	for _, in := range tr.incidents {
		for _, step := range in.Timeline {
			if step.What == what {
				at = append(at, step.At.Sub(tr.began))
			}
		}
	}
	return at
}

func (tr *trial) expect(t *testing.T, ok bool, format string, args ...any) {
	t.Helper()
	if !ok {
		t.Fatalf("%s, with %d workers and %d cores:\n%s", fmt.Sprintf(format, args...), tr.workers, tr.cores, tr.transcript(tr.began))
	}
}

func (tr *trial) expectNoInnocentTouched(t *testing.T) {
	t.Helper()
	for _, st := range tr.streams {
		tr.expect(t, st == tr.culprit || st.parked+st.cancelled == 0, "%s of %q had %d parked and %d cancelled", st.class, st.tenant, st.parked, st.cancelled)
	}
}

func (tr *trial) expectToEnd(t *testing.T, seconds int) {
	t.Helper()
	unended := func(in apiv1.Incident) bool { return in.State != apiv1.IncidentEnded }
	tr.run(5)
	for ; seconds > 0 && slices.ContainsFunc(tr.incidents, unended); seconds-- {
		tr.run(1)
	}
	tr.run(5)
	tr.expect(t, seconds > 0 && len(tr.active) == 0, "in force in the end: %v", tr.active)
	tr.expect(t, len(tr.incidents) <= 1, "a second incident")
}

func cancelling() Settings {
	settings := defaults()
	settings.Cancel = true
	return settings
}

// Each seed has its own workers, processors and bystanders. A fifth run without cancelling, and a fifth without tags.
func TestFiveHundredShops(t *testing.T) {
	for seed := range uint64(500) {
		all, variant := mishaps(), seed/10%5
		m, settings, tags := all[seed%10], cancelling(), variant != 4
		settings.Cancel = variant != 3
		t.Run(fmt.Sprint(seed, " ", m.name), func(t *testing.T) {
			t.Parallel()
			tag := func(s *shop) { s.tags = tags }
			tr := begin(seed, m, settings, tag)
			tr.suffer()
			if len(tr.applied) > 0 {
				bare := begin(seed, m, Settings{Mode: apiv1.AutopilotOff}, tag, func(s *shop) { s.unwatched = true })
				bare.suffer() // It draws the same arrivals.
				with, without := tr.served[faultLasts], bare.served[faultLasts]
				tr.expect(t, 100*with >= 99*without, "the others did %d, and %d with no protection", with, without)
			}
			if tr.culprit == nil {
				tr.expect(t, len(tr.incidents) == 0, "an incident")
			} else if tags || tr.culprit.class == "" {
				tr.expectTargets(t, m)
			}
			tr.fix()
			returns := len(tr.steps(apiv1.StepReturned))
			tr.expect(t, returns <= 1, "the trouble came back %d times", returns)
			tr.expectToEnd(t, 240)
			tr.expectNoInnocentTouched(t)
		})
	}
}

func TestALimitStaysWhileItsQueriesRunAndOffersToCancelThem(t *testing.T) {
	tr := begin(1, mishap{begin: fiveMinuteQueries}, defaults())
	tr.run(280)
	in := tr.incidents[0]
	tr.expect(t, len(tr.active) == 1 && tr.active[0].Params["adapt"] == "main" && in.Action.Outcome == apiv1.OutcomeWatching, "in force: %v", tr.active)
	const command = "heatsink sql rule cancel --store main --job ReportJob --tenant acme --after 1s --for 10m --reason 'incident i001'"
	tr.expect(t, in.Suggests() && in.Suggestion.Command == command, "want the offer %s", command)
	tr.expect(t, len(tr.steps(apiv1.StepBehind)) == 2, "want an alert at two minutes and at four")

	// As they end, the others get their workers back, and keep them.
	tr.run(600)
	tr.expect(t, len(tr.incidents) == 1 && tr.incidents[0].State == apiv1.IncidentContained && len(tr.queue) < 10, "%d jobs wait", len(tr.queue))
	tr.expect(t, tr.gates[0].Pace.Concurrency > 1 && len(tr.steps(apiv1.StepReturned)) == 0, "the pace is %v", tr.gates[0].Pace)
}

func TestJobsThatAreBeingCancelledAreNotTakenToBeCheap(t *testing.T) {
	for seed := range uint64(20) {
		tr := begin(seed, mishap{begin: fiveMinuteQueries}, cancelling())
		tr.run(120)
		tr.expect(t, tr.culprit.cancelled <= tr.workers, "%d were cancelled, so some were started only for that", tr.culprit.cancelled)
		tr.expect(t, len(tr.applied) == 2 && len(tr.active) == 1, "want one limit, and one cancel that has gone: %v", tr.applied)
	}
}

func TestOneSampleOfACrowdedServerCountsOnce(t *testing.T) {
	for sampledEvery, want := range map[int]int{1: 1, 3: 0} {
		d := newDesk(defaults())
		var host sqlwatch.Sample
		for second, used := range append(slices.Repeat([]int{10}, 45), 58, 58, 58, 10, 10) {
			at, reports := d.now.Add(time.Second), sqlwatch.Who{Job: "ReportJob", Tenant: "acme"}
			if second%sampledEvery == 0 {
				host = sqlwatch.Sample{At: at, Connections: sqlwatch.Connections{Used: used, Allowed: 60, Holders: []sqlwatch.Holder{
					{Who: reports, Count: used - 10}, {Who: sqlwatch.Who{App: "shop"}, Count: 10},
				}}}
			}
			d.step(Sample{
				At: at, Jobs: []Jobs{{Class: reports.Job, Tenant: reports.Tenant, Enqueued: 8, Started: 8}},
				Stores: []sqlwatch.Second{{Store: "main", At: at, Hosts: []sqlwatch.Sample{host, {Host: "replica", At: at}}}},
			})
		}
		if len(d.applied) != want {
			t.Errorf("sampled every %d s, want %d actions: %v", sampledEvery, want, d.applied)
		}
	}
}

func TestAClassIsNotLimitedForOneTenantThatItsJobsDoNotName(t *testing.T) {
	for _, settings := range []Settings{defaults(), cancelling()} {
		tr := begin(1, mishap{begin: fiveMinuteQueries}, settings, func(s *shop) { s.tenantsUnread = true })
		tr.run(faultLasts)
		tr.expectNoInnocentTouched(t)
		tr.expect(t, len(tr.gates) == 0 && (tr.culprit.cancelled > 0) == settings.Cancel, "in force: %v", tr.active)
		tr.expect(t, strings.Contains(tr.transcript(tr.began), "jobs.tenant"), "it does not say what is missing")
	}
}

// They keep the same sessions as busy as a loop does.
func TestAFloodOfQuickJobsIsNoLoop(t *testing.T) {
	who := sqlwatch.Who{Job: "SyncJob", Tenant: "acme"}
	host := sqlwatch.Sample{Sessions: slices.Repeat([]sqlwatch.Session{{Who: who, State: sqlwatch.Idle, Loop: time.Minute}}, 10)}
	for started, want := range map[float64]bool{0: true, 200: false} {
		v, culprit := newInside("main"), apiv1.Culprit{Class: who.Job, Tenant: who.Tenant}
		v.take(Sample{Jobs: []Jobs{{Class: who.Job, Tenant: who.Tenant, Started: started}}}, sqlwatch.Second{Hosts: []sqlwatch.Sample{host}})
		remedy := v.cancel(culprit, accusedOf(culprit).party)
		if v.burdens(accusedOf(culprit)) != want || (remedy != nil) != want || want && remedy.Request.Params["job"] != who.Job {
			t.Errorf("with %v starts a second: %v, and %+v", started, v.now, remedy)
		}
	}
}

func TestAHolderIsNamedAndALockThatClearsLeavesNothingBehind(t *testing.T) {
	tr := begin(2, mishap{begin: idleHolder(15)}, defaults())
	tr.run(10)
	const command = "heatsink sql rule cancel --idle --store main --job SettleJob --tenant acme --after 2s"
	tr.expect(t, strings.HasPrefix(tr.incidents[0].Suggestion.Command, command), "want %s", command)
	tr.run(9)
	tr.expect(t, len(tr.queue) < 5 && len(tr.applied) == 0, "%d jobs wait", len(tr.queue))
	tr.expectToEnd(t, 30)
	tr.expect(t, len(tr.steps(apiv1.StepContained)) == 0, "nothing was done, so nothing helped")
}

func TestAnActionThatMatchedNothingHasNotHelped(t *testing.T) {
	tr := begin(3, mishap{begin: idleHolder(8)}, suggesting())
	tr.run(5)
	tr.create("sam", tr.incidents[0])
	tr.active[0].Params = map[string]string{"store": "main", "job": "OtherJob"}
	tr.run(20)
	tr.expect(t, tr.incidents[0].Action.Outcome == apiv1.OutcomeNoHelp && len(tr.active) == 1, "the action is %+v", tr.incidents[0].Action)
}

func TestASignalAndAnOverloadOfOneCauseMakeOneIncident(t *testing.T) {
	for seed := range uint64(10) {
		tr := begin(seed, mishap{begin: slowReports}, defaults(), func(s *shop) { s.maxRunning = 6 })
		tr.run(faultLasts)
		tr.expect(t, len(tr.steps(apiv1.StepContained)) > 0, "not contained")
		tr.fix()
		tr.expectToEnd(t, 120)
		tr.expectNoInnocentTouched(t)
	}
}

func TestASignalAloneIsBlamedOnTheLoadAndNotOnWhatRoseWithIt(t *testing.T) {
	tr := begin(4, mishap{begin: slowReports}, defaults(), func(s *shop) { s.maxRunning, s.workers, s.cores = 6, 500, 500 })
	tr.run(faultLasts)
	tr.expect(t, len(tr.incidents) == 1 && tr.incidents[0].Kind == apiv1.IncidentStore && tr.culprit.parked > 0, "want an unhealthy store")
	tr.expectNoInnocentTouched(t)
}

func TestASecondCulpritIsLimitedTooAndTheFirstStaysSo(t *testing.T) {
	tr := begin(5, mishap{begin: slowReports}, cancelling())
	tr.run(20)
	second := tr.add(&stream{class: "ExportJob", tenant: "globex", rate: 10, habits: habits{wait: 5}})
	tr.run(30)
	tr.expect(t, len(tr.gates) == 2 && second.parked > 0 && tr.incidents[0].State == apiv1.IncidentContained, "%d limits", len(tr.gates))
	second.habits = habits{}
	tr.fix()
	tr.expectToEnd(t, 180)
}

func TestWithNoTagsTheJobsThatFitAreLimited(t *testing.T) {
	tr := begin(6, mishap{begin: slowReports}, defaults(), func(s *shop) { s.tags = false })
	tr.run(faultLasts)
	c := cmp.Or(tr.incidents[0].Culprit, &apiv1.Culprit{})
	tr.expect(t, c.Class == "ReportJob" && c.Tenant == "acme" && c.Query == tr.reports.query, "the culprit is %+v", c)
	tr.expect(t, tr.incidents[0].State == apiv1.IncidentContained, "not contained")
	tr.expectNoInnocentTouched(t)
}

func TestADisprovedCulpritIsDroppedAndTheSearchGoesOn(t *testing.T) {
	var lookalike *stream
	tr := begin(7, mishap{begin: func(s *shop, _ *stream) *stream {
		// As many jobs that run no SQL begin with the bad query, and fill the workers.
		s.workers, s.cores = 14, 2
		lookalike = s.add(&stream{class: "VideoJob", tenant: "acme", rate: 8, habits: habits{outside: 2}})
		web := s.add(&stream{})
		web.habits = habits{cpu: 1000}
		for range 12 {
			s.arrive(web)
		}
		return web
	}}, defaults(), func(s *shop) {
		s.tags = false
		s.add(&stream{class: "SearchJob", tenant: "globex", rate: 7, habits: habits{cpu: 0.1}})
	})
	tr.run(90)
	in := tr.incidents[0]
	tr.expect(t, in.Culprit != nil, "no culprit")
	tr.expect(t, len(in.Cleared) == 1 && in.Cleared[0].Class == lookalike.class && len(tr.active) == 0, "in force: %v", tr.active)
	tr.expect(t, in.Culprit.Class != lookalike.class && in.Culprit.Query == tr.culprit.query, "the culprit is %+v", in.Culprit)
	tr.expect(t, len(tr.applied) == 1, "applied: %v", tr.applied)
}

func TestAutopilotKeepsOffAfterAnUndoAndFromTheExempt(t *testing.T) {
	tr := begin(8, mishap{begin: slowReports}, cancelling())
	tr.run(15)
	for len(tr.active) > 0 {
		tr.undo("sam")
	}
	tr.run(60)
	tr.expect(t, len(tr.active) == 0 && len(tr.incidents) == 1, "in force: %v", tr.active)

	settings := cancelling()
	settings.ExemptTenants = []string{"acme"}
	tr = begin(8, mishap{begin: fiveMinuteQueries}, settings)
	tr.run(30)
	tr.expect(t, len(tr.applied) == 0 && len(tr.steps(apiv1.StepDeclined)) == 1, "applied: %v", tr.applied)
}

func TestALimitThatAPersonReplacedDoesNotOutliveItsIncident(t *testing.T) {
	tr := begin(9, mishap{begin: slowReports}, defaults())
	tr.run(20)
	tr.expect(t, len(tr.active) == 1, "in force: %v", tr.active)
	own := tr.active[0]
	tr.active[0] = apiv1.Intervention{
		ID: "sams", Actor: "sam", Kind: own.Kind, Target: own.Target, Params: own.Params,
		CreatedAt: tr.now, ExpiresAt: tr.now.Add(2 * longest), Replaces: []apiv1.Intervention{own},
	}
	tr.applied["sams"] = tr.applied[own.ID]
	tr.events = append(tr.events, apiv1.Event{Action: apiv1.ActionReplaced, Actor: "sam", Intervention: own})
	tr.run(10)
	tr.expect(t, len(tr.active[0].Replaces) == 1, "it would not return while it is needed")
	tr.fix()
	for range 400 {
		if tr.incidents[0].State != apiv1.IncidentEnded {
			tr.run(10)
		}
	}
	tr.expect(t, tr.incidents[0].State == apiv1.IncidentEnded, "the incident goes on")
	tr.expect(t, len(tr.active) == 1 && len(tr.active[0].Replaces) == 0, "in force: %+v", tr.active)
}

func TestALimitThatReturnedAndThenExpiredIsSaidToHaveExpired(t *testing.T) {
	tr := begin(9, mishap{begin: slowReports}, defaults())
	tr.run(20)
	tr.expect(t, len(tr.active) == 1, "in force: %v", tr.active)
	own := tr.active[0]
	tr.events = append(tr.events,
		apiv1.Event{Action: apiv1.ActionReplaced, Actor: "sam", Intervention: own},
		apiv1.Event{Action: apiv1.ActionReturned, Actor: apiv1.SystemActor, Intervention: own})
	tr.active[0].ExpiresAt = tr.now
	tr.run(1)
	expired, undone := tr.steps(apiv1.StepExpired), tr.steps(apiv1.StepUndone)
	tr.expect(t, len(expired) == 1 && len(undone) == 0, "expired: %v; undone: %v", expired, undone)
	tr.expect(t, tr.incidents[0].Action.EndedBy == "", "it was ended by %s", tr.incidents[0].Action.EndedBy)
}

func TestANewLeaderKeepsTheLimitAndLetsItGoInTheEnd(t *testing.T) {
	tr := begin(9, mishap{begin: slowReports}, cancelling())
	tr.run(20)
	tr.restart()
	tr.run(60)
	tr.expect(t, len(tr.gates) == 1 && len(tr.queue) < 50, "%d limits, and %d jobs wait", len(tr.gates), len(tr.queue))
	tr.fix()
	tr.expectToEnd(t, 180)
	tr.expectNoInnocentTouched(t)
}

func TestAStoreThatIsSlowForAllHasNoCulprit(t *testing.T) {
	for seed := range uint64(20) {
		tr := begin(seed, mishap{begin: func(s *shop, _ *stream) *stream {
			s.speed = 0.01
			return nil
		}}, cancelling())
		tr.run(30)
		tr.expect(t, len(tr.incidents) == 1 && len(tr.applied) == 0, "want an incident and no action")
	}
}

func TestJobsThatCatchUpAfterTheWorkersWereDownAreNotBlamed(t *testing.T) {
	for seed := range uint64(20) {
		tr := begin(seed, mishap{begin: func(*shop, *stream) *stream { return nil }}, cancelling())
		tr.run(120)
		workers := tr.workers
		tr.workers = 0
		tr.run(20 + 5*int(seed))
		tr.workers = workers
		tr.run(60)
		tr.expect(t, len(tr.applied) == 0, "applied: %v", tr.applied)
	}
}

// Their backlog is real load, and others wait for it. But it ends by itself, and a limit would only draw it out.
func TestJobsThatCatchUpOnASmallServerAreNotLimitedUnlessTheyHaveTurnedSlow(t *testing.T) {
	orders := sqlwatch.Who{Job: "OrderJob", Tenant: "globex"}
	for _, ordinary := range []int{0, 120} {
		for oldest, want := range map[time.Duration]int{0: 0, 3 * time.Second: 1} {
			d, waiting := newDesk(defaults()), 0.0
			for second := -ordinary; second < 38; second++ {
				at, started, running := d.now.Add(time.Second), 8.0, 0.2
				switch {
				case second >= 30:
					started, running = 20, 8
				case second >= 0: // The workers are down.
					started, running, waiting = 0, 0, waiting+8
				}
				rows := []sqlwatch.Row{{Who: orders, Load: running, Running: running}}
				if second >= 30 {
					rows[0].Oldest = oldest
				}
				d.step(Sample{
					At: at,
					Jobs: []Jobs{
						{Class: orders.Job, Tenant: orders.Tenant, Enqueued: 8, Started: started, Running: running, Waiting: waiting},
						{Class: "MailJob", Enqueued: 8, Started: min(started, 8), Waiting: 2 * waiting},
					},
					Stores: []sqlwatch.Second{{Store: "main", At: at, Rows: rows, Hosts: []sqlwatch.Sample{{At: at}}}},
				})
			}
			if len(d.applied) != want {
				t.Errorf("after %d ordinary seconds, with statements of %v: want %d actions: %v", ordinary, oldest, want, d.applied)
			}
		}
	}
}

func TestJobsThatQueueForOneRowAreNotBlamedForASlowStore(t *testing.T) {
	orders, pages := sqlwatch.Who{Job: "OrderJob", Tenant: "globex"}, sqlwatch.Who{App: "shop", QueryID: "0000000a"}
	for running, want := range map[float64]int{1: 0, 6: 1} {
		d := newDesk(defaults())
		for second := range 30 {
			at, rows := d.now.Add(time.Second), []sqlwatch.Row{{Who: pages, Load: 0.2, Running: 0.2}}
			if second >= 20 {
				rows = []sqlwatch.Row{
					{Who: orders, Load: 6, Running: running, Waiting: 6 - running, Blocking: 6 - running},
					{Who: pages, Load: 3, Running: 3},
				}
			}
			d.step(Sample{
				At: at, Jobs: []Jobs{{Class: orders.Job, Tenant: orders.Tenant, Enqueued: 8, Started: 8}},
				Stores: []sqlwatch.Second{{Store: "main", At: at, Rows: rows, Hosts: []sqlwatch.Sample{{At: at}}}},
			})
		}
		if len(d.applied) != want {
			t.Errorf("with %v of six running, want %d actions: %v", running, want, d.applied)
		}
	}
}
