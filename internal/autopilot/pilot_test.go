package autopilot

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

// A testPilot is stepped by its test, on real state.
type testPilot struct {
	*Pilot
	store    *state.Store
	registry *intervention.Registry
	next     Sample
	refuse   error // what adding an intervention returns, if not nil

	mu   sync.Mutex
	logs bytes.Buffer
}

func (p *testPilot) Write(b []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.logs.Write(b)
}

func (p *testPilot) logged() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.logs.String()
}

func (p *testPilot) Measure(_ context.Context, s *Sample) { *s = p.next }

// refusing adds no intervention while it has an error to give.
type refusing struct {
	*intervention.Registry
	err *error
}

func (r refusing) Add(ctx context.Context, actor string, req apiv1.InterventionRequest) (apiv1.Intervention, error) {
	if *r.err != nil {
		return apiv1.Intervention{}, *r.err
	}
	return r.Registry.Add(ctx, actor, req)
}

func newTestPilot(t *testing.T, node string, etcd ...string) *testPilot {
	store, err := state.Open(t.Context(), state.Options{Dir: t.TempDir(), Etcd: state.EtcdOptions{Endpoints: etcd, Prefix: "/" + t.Name()}})
	check(t, err)
	t.Cleanup(func() { check(t, store.Close()) })
	p := &testPilot{store: store}
	log := slog.New(slog.NewTextHandler(p, nil))
	p.registry = intervention.New(store, log)
	p.registry.Register(intervention.Kind{Name: apiv1.KindCap, Check: func(*apiv1.InterventionRequest) error { return nil }})
	p.Pilot = New(Options{
		Store: store, Interventions: refusing{p.registry, &p.refuse}, Node: node, Logger: log, Sources: []Source{p},
	})
	p.Configure(defaults())
	p.next.At = time.Now().UTC().Add(-15 * time.Second)
	return p
}

// play gives each pilot some seconds in which acme makes this many requests.
func play(t *testing.T, seconds int, acme float64, pilots ...*testPilot) {
	for range seconds {
		for _, p := range pilots {
			total := acme + 500
			p.next = Sample{
				At: p.next.At.Add(time.Second), Shards: []Shard{{Name: "a", Requests: total, Bytes: total}},
				Tenants: []Tenant{
					{Name: "acme", Requests: acme, Shard: "a", Share: acme / total},
					{Name: "globex", Requests: 500, Shard: "a", Share: 500 / total},
				},
			}
			p.step(t.Context())
		}
	}
}

// playUntil plays until the fleet's only incident passes a test.
func playUntil(t *testing.T, what string, acme float64, done func(apiv1.Incident) bool, pilots ...*testPilot) (in apiv1.Incident) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		play(t, 1, acme, pilots...)
		list := pilots[len(pilots)-1].Incidents().Incidents
		if len(list) != 1 || !done(list[0]) {
			return fmt.Errorf("the incidents are %+v", list)
		}
		in = list[0]
		return nil
	})
	return in
}

func TestAFleetHasOneIncidentThatOutlivesItsLeader(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, nil)
	a, b := newTestPilot(t, "a", etcd.URL), newTestPilot(t, "b", etcd.URL)
	play(t, 12, 100, a, b)
	opened := playUntil(t, "an action", 9000, func(in apiv1.Incident) bool { return in.Action != nil }, a, b)
	if b.lease.Held() {
		a, b = b, a
	}

	// The leader stops without a word.
	playUntil(t, "the other node to carry on", 200, func(in apiv1.Incident) bool {
		return in.ID == opened.ID && in.State == apiv1.IncidentContained
	}, b)
	if err := a.lease.Commit(t.Context(), a.book.put(state.Record[entry]{}, entry{Incident: apiv1.Incident{ID: "late"}})...); !errors.Is(err, fleet.ErrNotLeader) {
		t.Errorf("the old leader's write gave %v", err)
	}

	_, err := a.registry.Undo(t.Context(), "sam", opened.Action.Intervention)
	check(t, err)
	playUntil(t, "the undo to be seen", 9000, func(in apiv1.Incident) bool { return in.Action.EndedBy == "sam" }, b, a)
	play(t, 10, 9000, a, b)
	if history := b.registry.History(); len(history) != 2 || len(b.Incidents().Incidents) != 1 {
		t.Errorf("want one incident, one action and its undo; the history is %+v", history)
	}

	t.Run("jobs are counted over the nodes", func(t *testing.T) {
		here, there := NewMeter(), NewMeter()
		testenv.Eventually(t, "both nodes' jobs", func() error {
			here.Observe(jobs.Job{Class: "Import", Tenant: "acme"}, false)
			there.Observe(jobs.Job{Class: "Import", Tenant: "acme"}, true)
			got := MergeJobs(SumJobs([][]Jobs{here.Read(), there.Read()}), []Jobs{{Class: "Import", Tenant: "acme", Running: 1}})
			if len(got) != 1 || got[0].Tenant != "acme" || got[0].Enqueued == 0 || got[0].Started == 0 || got[0].Running != 1 {
				return fmt.Errorf("got %+v", got)
			}
			return nil
		})
	})
}

func TestAClassIsCountedWholeAmongManyTenants(t *testing.T) {
	m := NewMeter()
	testenv.Eventually(t, "a second with all the jobs in it", func() error {
		for i := range 2000 {
			m.Observe(jobs.Job{Class: "Import", Tenant: fmt.Sprint(i)}, true)
		}
		rows, total := SumJobs([][]Jobs{m.Read()}), 0.0
		for _, j := range rows {
			total += j.Started
		}
		if len(rows) > maxListed+1 || total < 1900 {
			return fmt.Errorf("%d rows add up to %.0f", len(rows), total)
		}
		return nil
	})
}

func TestAPersonAppliesASuggestion(t *testing.T) {
	p, settings := newTestPilot(t, "a"), defaults()
	settings.Mode = apiv1.AutopilotSuggest
	p.Configure(settings)
	play(t, 12, 100, p)
	in := playUntil(t, "a suggestion", 9000, func(in apiv1.Incident) bool { return in.Suggestion != nil }, p)

	applied, err := p.Apply(t.Context(), "sam", in.ID)
	check(t, err)
	if active := p.registry.Active(); len(active) != 1 || active[0].ID != applied.Action.Intervention || applied.Action.Actor != "sam" {
		t.Errorf("%+v is in force for %+v", active, applied.Action)
	}
	if _, err := p.Apply(t.Context(), "sam", in.ID); !errors.Is(err, ErrCannotApply) {
		t.Errorf("applying it twice gave %v", err)
	}
	_, err = p.registry.Undo(t.Context(), "sam", applied.Action.Intervention)
	check(t, err)
	playUntil(t, "the end", 100, func(in apiv1.Incident) bool { return in.State == apiv1.IncidentEnded }, p)
	if _, err := p.Apply(t.Context(), "sam", in.ID); !errors.Is(err, ErrCannotApply) {
		t.Errorf("applying it after the end gave %v", err)
	}
	if _, err := p.Apply(t.Context(), "sam", "nope"); !errors.Is(err, ErrNotFound) {
		t.Errorf("an unknown id gave %v", err)
	}
}

func TestAFailureIsTriedAgainAndARefusalIsNot(t *testing.T) {
	p := newTestPilot(t, "a")
	p.refuse = state.ErrUnavailable
	play(t, 12, 100, p)
	play(t, 5, 9000, p)
	p.refuse = fmt.Errorf("%w x", intervention.ErrOverrules)
	playUntil(t, "a refusal", 9000, func(in apiv1.Incident) bool { return noted(in, apiv1.StepDeclined) }, p)
	p.refuse = nil
	if play(t, 5, 9000, p); len(p.registry.Active()) > 0 {
		t.Error("autopilot acted after it had declined")
	}
}

func TestTheHistoryIsBounded(t *testing.T) {
	t.Parallel()
	p, start := newTestPilot(t, "a"), time.Now()
	var ops []state.Op
	for i := range MaxEnded {
		at := start.Add(time.Duration(i) * time.Second)
		ops = append(ops, p.book.put(state.Record[entry]{}, entry{Incident: apiv1.Incident{ID: fmt.Sprint(i), State: apiv1.IncidentEnded, OpenedAt: at, EndedAt: at}})...)
	}
	for _, id := range []string{"ends", "stays"} {
		ops = append(ops, p.book.put(state.Record[entry]{}, entry{Incident: apiv1.Incident{ID: id, OpenedAt: start.Add(-time.Hour)}})...)
	}
	for batch := range slices.Chunk(ops, state.MaxOps) {
		check(t, p.store.Commit(t.Context(), batch...))
	}
	_, err := p.amend(t.Context(), "ends", func(in *apiv1.Incident) { in.State, in.EndedAt = apiv1.IncidentEnded, start.Add(time.Hour) })
	check(t, err)
	list := p.Incidents().Incidents
	if _, err := p.Incident("0"); len(list) != MaxEnded+1 || list[0].ID != "stays" || list[1].ID != fmt.Sprint(MaxEnded-1) || !errors.Is(err, ErrNotFound) {
		t.Errorf("%d incidents, starting with %s and %s; the oldest gives %v", len(list), list[0].ID, list[1].ID, err)
	}
}

func TestTheFirstStoredFormatStillOpens(t *testing.T) {
	fixture, err := os.ReadFile("testdata/incident-v1.json")
	check(t, err)
	p := newTestPilot(t, "a")
	write := func(version int, key string) {
		check(t, p.store.Commit(t.Context(), state.NewTable[json.RawMessage](p.store, "incidents", version).Put(key, fixture)))
	}
	write(1, "open/k3x7q2ma")
	record, err := p.book.get("k3x7q2ma")
	check(t, err)
	again, err := json.Marshal(record.Value)
	check(t, err)
	var got, want struct{ Incident any }
	check(t, errors.Join(json.Unmarshal(again, &got), json.Unmarshal(fixture, &want)))
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the fixture came back as %s", again)
	}

	write(2, "open/later")
	play(t, 12, 100, p)
	play(t, 5, 9000, p)
	if len(p.Incidents().Incidents) != 1 || !strings.Contains(p.logged(), "upgrade this node") {
		t.Errorf("a node that cannot read every open incident must open none, and say why:\n%s", p.logged())
	}
}
