package autopilot

import (
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

func defaults() Settings {
	return Settings{Mode: apiv1.AutopilotAct, Lasts: 10 * time.Minute, Watch: 2 * time.Minute, MinRate: 1000}
}

func suggesting() Settings {
	settings := defaults()
	settings.Mode = apiv1.AutopilotSuggest
	return settings
}

// A desk carries out a policy's decisions in memory, as a Pilot and a registry would.
type desk struct {
	policy    *Policy
	now       time.Time
	incidents []apiv1.Incident // oldest first
	active    []apiv1.Intervention
	events    []apiv1.Event
	applied   map[string]apiv1.Suggestion // by intervention, for ever
}

func newDesk(settings Settings) *desk {
	d, ids := &desk{applied: map[string]apiv1.Suggestion{}}, 0
	d.policy = NewPolicy(settings, d, func() string {
		ids++
		return fmt.Sprintf("i%03d", ids)
	})
	return d
}

// restart forgets all that is not stored.
func (d *desk) restart() { d.policy = NewPolicy(d.policy.Settings, d, d.policy.newID) }

func (d *desk) Active(...string) []apiv1.Intervention { return d.active }

// History is newest first, as a registry's is.
func (d *desk) History() []apiv1.Event {
	events := slices.Clone(d.events)
	slices.Reverse(events)
	return events
}

func (d *desk) step(s Sample) {
	d.now = s.At
	d.active = slices.DeleteFunc(d.active, func(iv apiv1.Intervention) bool { return !iv.ExpiresAt.After(s.At) })
	open := slices.DeleteFunc(slices.Clone(d.incidents), func(in apiv1.Incident) bool { return in.State == apiv1.IncidentEnded })
	for _, decision := range d.policy.Step(s, open) {
		in := decision.Incident
		if decision.Apply {
			link(&in, d.create(apiv1.AutopilotActor, in))
			if decision.Lasting {
				d.active[len(d.active)-1].ExpiresAt = d.now.AddDate(1, 0, 0)
			}
		}
		for _, id := range decision.Undo {
			named := func(iv apiv1.Intervention) bool { return iv.ID == id }
			if i := slices.IndexFunc(d.active, named); i >= 0 {
				d.remove(apiv1.AutopilotActor, i)
			}
			for i, iv := range d.active {
				d.active[i].Replaces = slices.DeleteFunc(iv.Replaces, named)
			}
		}
		if i := slices.IndexFunc(d.incidents, func(old apiv1.Incident) bool { return old.ID == in.ID }); i >= 0 {
			d.incidents[i] = in
		} else {
			d.incidents = append(d.incidents, in)
		}
	}
}

func (d *desk) create(actor string, in apiv1.Incident) apiv1.Intervention {
	iv := apiv1.Intervention{
		ID: fmt.Sprint("v", len(d.applied)+1), Actor: actor, Reason: reason(in.ID), CreatedAt: d.now, ExpiresAt: d.now.Add(d.policy.Lasts),
		Kind: "limit", Target: in.Culprit.Text,
	}
	if in.Suggestion.Cap != nil {
		iv.Kind = "cap"
	}
	if req := in.Suggestion.Request; !in.Suggestion.At.IsZero() {
		iv.Kind, iv.Target, iv.Params = req.Kind, req.Target, req.Params
	}
	d.active, d.applied[iv.ID] = append(d.active, iv), *in.Suggestion
	return iv
}

// undo removes the latest intervention.
func (d *desk) undo(actor string) { d.remove(actor, len(d.active)-1) }

func (d *desk) remove(actor string, i int) {
	d.events = append(d.events, apiv1.Event{Action: apiv1.ActionUndone, Actor: actor, Intervention: d.active[i]})
	d.active = slices.Delete(slices.Clone(d.active), i, i+1)
}

func (d *desk) transcript(start time.Time) string {
	var text strings.Builder
	for _, in := range d.incidents {
		fmt.Fprintf(&text, "%s %s %s\n", in.Kind, in.Subject, in.State)
		for _, step := range in.Timeline {
			fmt.Fprintf(&text, "  %3.0fs %s\n", step.At.Sub(start).Seconds(), step.Text)
		}
		for _, sentence := range in.Evidence {
			fmt.Fprintf(&text, "  - %s\n", sentence)
		}
		if in.Suggestion != nil {
			fmt.Fprintf(&text, "  $ %s\n", in.Suggestion.Command)
		}
	}
	return text.String()
}

// A flow is the jobs of one class and tenant.
type flow struct {
	rate    float64
	cost    float64 // seconds of the replica's time, for each
	seconds float64 // for which each holds a worker
	store   string
}

// A world is a store, some jobs and some tenants, with random arrivals. Interventions work on it.
type world struct {
	*desk
	t      *testing.T
	random *rand.Rand
	start  time.Time

	flows   map[subject]*flow
	tenants map[string]float64
	hot     []Key
	speed   float64
	outside float64 // seconds of the replica's time that no job uses
	lag     float64
	unknown string
	wait    float64  // of shard a
	signals []Signal // besides those that the jobs move
}

var (
	imports = subject{"ImportJob", "acme"}
	reports = subject{"ReportJob", "acme"}
	syncs   = subject{"SyncJob", "globex"}
)

// newWorld has had a minute of ordinary traffic, most of it globex's.
func newWorld(t *testing.T, seed uint64, settings Settings) *world {
	w := &world{
		desk: newDesk(settings), t: t, random: rand.New(rand.NewPCG(seed, 0)), start: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), speed: 1,
		flows: map[subject]*flow{
			syncs: {rate: 400, seconds: 0.002}, imports: {rate: 2, cost: 0.05, seconds: 0.05}, reports: {rate: 10, seconds: 0.01},
			{"ImportJob", "initech"}: {rate: 3, cost: 0.05, seconds: 0.05}, {"ReportJob", "initech"}: {rate: 0.1, seconds: 0.01},
		},
		tenants: map[string]float64{"globex": 3000, "initech": 300, "acme": 100, "": 500},
	}
	w.now = w.start
	w.run(60)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("seed %d:\n%s", seed, w.transcript(w.start))
		}
	})
	return w
}

func (w *world) poisson(mean float64) (n float64) {
	if mean > 50 {
		return max(0, mean+w.random.NormFloat64()*math.Sqrt(mean))
	}
	for t := w.random.ExpFloat64(); t < mean; t += w.random.ExpFloat64() {
		n++
	}
	return n
}

func (w *world) run(seconds int) {
	for range seconds {
		s := Sample{At: w.now.Add(time.Second), HotKeys: w.hot}
		w.addJobs(&s)
		w.addTenants(&s)
		w.step(s)
	}
}

func (w *world) addJobs(s *Sample) {
	work, busy := w.outside, 0.0
	for _, who := range slices.SortedFunc(maps.Keys(w.flows), subject.compare) {
		f := w.flows[who]
		j := Jobs{Class: who.class, Tenant: who.tenant, Store: f.store, Enqueued: w.poisson(f.rate * w.speed)}
		j.Started = j.Enqueued
		for _, iv := range w.active {
			if r := w.applied[iv.ID].JobRule; r != nil && !who.apart(subject{r.Class, r.Tenant}) {
				j.Started = min(j.Started, r.Rate+float64(r.Concurrency)/max(f.seconds, 1))
			}
		}
		j.Running = w.poisson(j.Started * f.seconds)
		work, busy, s.Jobs = work+j.Started*f.cost, busy+j.Running, append(s.Jobs, j)
	}
	w.lag = max(0, w.lag+work-1)
	s.Signals = []Signal{
		{Store: "main", Name: "lag", Lag: true, Value: w.lag, Threshold: 1, Host: "db2", Error: w.unknown},
		{Store: "main", Name: "running", Value: busy, Threshold: 15, Host: "db1"},
	}
	s.Signals = append(s.Signals, w.signals...)
}

// addTenants spreads each tenant over two shards.
func (w *world) addTenants(s *Sample) {
	var total float64
	for _, name := range slices.Sorted(maps.Keys(w.tenants)) {
		t := Tenant{Name: name, Shard: "a", Requests: w.poisson(w.tenants[name] * w.speed)}
		for _, iv := range w.active {
			if c := w.applied[iv.ID].Cap; c != nil && c.Tenant == name {
				t.Requests = min(t.Requests, c.Rate)
			}
		}
		total, s.Tenants = total+t.Requests, append(s.Tenants, t)
	}
	for i := range s.Tenants {
		s.Tenants[i].Share = s.Tenants[i].Requests / total
	}
	s.Shards = []Shard{
		{Name: "a", Requests: total / 2, Bytes: total * 50, Wait: w.wait},
		{Name: "b", Requests: total / 2, Bytes: total * 50},
	}
}

// want checks the steps of each incident, as words.
func (w *world) want(steps ...string) {
	w.t.Helper()
	var got []string
	for _, in := range w.incidents {
		var words []string
		for _, step := range in.Timeline {
			words = append(words, step.What)
		}
		got = append(got, strings.Join(words, " "))
	}
	if !slices.Equal(got, steps) {
		w.t.Fatalf("the incidents went %q, want %q", got, steps)
	}
}

func (w *world) wantCulprit(incident int, text string, strong bool) {
	w.t.Helper()
	if len(w.incidents) <= incident {
		w.t.Fatalf("there is no incident %d", incident)
	}
	if c := w.incidents[incident].Culprit; c == nil || c.Text != text || c.Strong != strong {
		w.t.Fatalf("the culprit is %+v, want %s with strong %v", c, text, strong)
	}
}

func (w *world) wantActions(n int) {
	w.t.Helper()
	if len(w.applied) != n {
		w.t.Fatalf("%d actions, want %d", len(w.applied), n)
	}
}
