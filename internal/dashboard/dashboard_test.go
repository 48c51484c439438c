package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/web"
)

func views() []string {
	return []string{"overview", "keys", "tenants", "stores", "queries", "jobs", "incidents", "interventions", "history"}
}

// A fakeNode fills in the answer to a question, or refuses it.
type fakeNode func(answer any) error

func ask[T any](f fakeNode) (answer T, err error) {
	err = f(&answer)
	return answer, err
}

func (f fakeNode) Top(context.Context, string, int) (apiv1.Top, error) { return ask[apiv1.Top](f) }
func (f fakeNode) Moves(context.Context) (apiv1.Moves, error)          { return ask[apiv1.Moves](f) }
func (f fakeNode) Shells(context.Context) (apiv1.Shells, error)        { return ask[apiv1.Shells](f) }
func (f fakeNode) HeldJobs(context.Context) (apiv1.HeldJobs, error)    { return ask[apiv1.HeldJobs](f) }
func (f fakeNode) Incidents(context.Context) (apiv1.Incidents, error)  { return ask[apiv1.Incidents](f) }

func (f fakeNode) Tenants(context.Context, string, int) (apiv1.Tenants, error) {
	return ask[apiv1.Tenants](f)
}

func (f fakeNode) Stores(context.Context) ([]apiv1.Store, error) {
	list, err := ask[apiv1.Stores](f)
	return list.Stores, err
}

func (f fakeNode) TopJobs(context.Context) ([]apiv1.JobLoad, error) {
	list, err := ask[apiv1.JobLoads](f)
	return list.Jobs, err
}

func (f fakeNode) Active(...string) []apiv1.Intervention {
	list, _ := ask[apiv1.Interventions](f)
	return list.Interventions
}

func (f fakeNode) Search(apiv1.HistoryQuery) apiv1.History {
	page, _ := ask[apiv1.History](f)
	return page
}

func (f fakeNode) Partial(context.Context) string {
	top, _ := ask[apiv1.Top](f)
	return top.Partial
}

func (f fakeNode) Matched(context.Context) (map[string]int64, error) {
	answer, err := ask[struct{ Matched map[string]int64 }](f)
	return answer.Matched, err
}

func (f fakeNode) TryJobRule(ctx context.Context, _ apiv1.JobRule) ([]apiv1.JobLoad, error) {
	return f.TopJobs(ctx)
}

func (f fakeNode) AddJobRule(context.Context, string, apiv1.JobRuleRequest) (apiv1.Intervention, error) {
	return ask[apiv1.Intervention](f)
}

func (f fakeNode) Create(context.Context, string, apiv1.InterventionRequest) (apiv1.Intervention, error) {
	return ask[apiv1.Intervention](f)
}

func (f fakeNode) SQLTop(context.Context, string, string) (apiv1.SQLTop, error) {
	return ask[apiv1.SQLTop](f)
}

func (f fakeNode) SQLLoad(context.Context, string, string) (apiv1.SQLLoad, error) {
	return ask[apiv1.SQLLoad](f)
}

func (f fakeNode) TryCancelRule(context.Context, apiv1.CancelRule) (apiv1.SQLTrial, error) {
	return ask[apiv1.SQLTrial](f)
}

func dashboardOf(f fakeNode) *Dashboard {
	d := New(Node{Fleet: f, Keys: f, Tenants: f, Stores: f, Queries: f, Jobs: f, Incidents: f, Interventions: f})
	d.patience = time.Minute
	return d
}

func fresh() url.Values { return url.Values{"fresh": {""}} }

// hostile would end an element, an attribute and a line of text, and turn the rest around.
const hostile = "<script>\"'\u202e\n"

// fill gives every field a value. Texts that users choose are hostile, and the rest is left to chance.
func fill(v reflect.Value, tag reflect.StructTag, name string, random *rand.Rand) {
	switch v.Kind() {
	case reflect.String:
		if choices := strings.Split(tag.Get("enum"), ","); len(choices) > 1 {
			v.SetString(choices[random.IntN(len(choices))])
		} else if name == "ID" || name == "Intervention" {
			v.SetString("k3x7q2ma")
		} else {
			v.SetString(hostile)
		}
	case reflect.Bool:
		v.SetBool(random.IntN(2) == 0)
	case reflect.Float64:
		v.SetFloat(float64(random.IntN(3)) * random.ExpFloat64())
	case reflect.Int, reflect.Int64:
		v.SetInt(random.Int64N(3))
	case reflect.Pointer:
		if random.IntN(3) > 0 {
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem(), "", "", random)
		}
	case reflect.Slice:
		n := random.IntN(4)
		if name == "Replaces" {
			n /= 3 // or it would never end
		}
		v.Set(reflect.MakeSlice(v.Type(), n, n))
		for i := range n {
			fill(v.Index(i), "", "", random)
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			if field.IsExported() {
				fill(value, field.Tag, field.Name, random)
			}
		}
	}
}

func TestViewsShowAnyAnswerAsText(t *testing.T) {
	t.Parallel()
	var seed atomic.Uint64
	d := dashboardOf(func(answer any) error {
		fill(reflect.ValueOf(answer).Elem(), "", "", rand.New(rand.NewPCG(seed.Add(1), 0)))
		return nil
	})
	d.heat.add([]apiv1.ShardLoad{{Name: hostile}})
	for _, name := range views() {
		shown := false
		for range 25 {
			html, err := d.View(t.Context(), name, fresh())
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			for line := range strings.Lines(string(html)) {
				// A button hands names back unchanged, as JSON.
				if line, _, _ = strings.Cut(line, `="{&#34;`); strings.Contains(line, "<script") || strings.Contains(line, "\u202e") || strings.Contains(line, "cannot be shown") {
					t.Fatalf("%s has %q", name, line)
				}
			}
			shown = shown || strings.Contains(string(html), `&lt;script&gt;&#34;&#39;\xe2\x80\xae\x0a`)
		}
		if !shown {
			t.Errorf("%s never showed the text", name)
		}
	}
}

func TestAFailureIsNeverShownAsHealth(t *testing.T) {
	t.Parallel()
	d := dashboardOf(func(any) error { return errors.New("Redis is away") })
	for _, name := range views() {
		if name == "interventions" || name == "history" { // they come from memory, which cannot fail
			continue
		}
		html, err := d.View(t.Context(), name, nil)
		if err != nil || !strings.Contains(string(html), "Redis is away") || strings.Contains(string(html), "Nothing is wrong") {
			t.Errorf("%s: %v\n%s", name, err, html)
		}
	}
}

func TestBrowsersShareAnswersUnlessTheyMadeAChange(t *testing.T) {
	t.Parallel()
	var asked atomic.Int64
	d := dashboardOf(func(any) error {
		asked.Add(1)
		return nil
	})
	d.newView(t.Context(), nil).Active()
	soon := d.feeds.active.asked.Add(time.Nanosecond)
	for _, step := range []struct {
		view view
		want int64
	}{{view{at: soon}, 1}, {view{at: soon, fresh: true}, 2}, {view{at: time.Now().Add(time.Hour)}, 3}} {
		step.view.Dashboard, step.view.ctx, step.view.patience = d, t.Context(), time.Minute
		if step.view.Active(); asked.Load() != step.want {
			t.Errorf("asked %d times, want %d", asked.Load(), step.want)
		}
	}
}

func TestHeatMapIsBoundedAndShowsWhatReachesRedis(t *testing.T) {
	t.Parallel()
	var h heatHistory
	for i := range 2 * heatColumns {
		shards := []apiv1.ShardLoad{{Name: "hot", Load: apiv1.Load{Requests: 8000}}}
		if i >= 2*heatColumns-10 {
			shards[0].Saved = 7000
		}
		for n := range heatRows {
			shards = append(shards, apiv1.ShardLoad{Name: string(rune('A' + n))})
		}
		h.add(shards)
	}
	m := h.draw()
	want := heatRow{Name: "hot", Now: 1000, Peak: 8000, Runs: []heatRun{{0, heatColumns - 10, heatShades}, {heatColumns - 10, 10, 1}}}
	if len(m.Rows) != heatRows || m.Omitted != 1 || m.Span != 5*time.Minute || !reflect.DeepEqual(m.Rows[heatRows-1], want) {
		t.Errorf("%+v", m)
	}
}

func TestFormMistakesNameTheirCause(t *testing.T) {
	t.Parallel()
	for form, want := range map[string]string{
		"kind=purge":                         `"purge" is not a kind`,
		"kind=quarantine&class=*":            "or tick that you mean it",
		"kind=pin&key=+":                     "name what it should act on",
		"kind=bypass&for=10":                 "the duration must be like 10m",
		"kind=bypass&for=-1m":                "the duration must be like 10m",
		"kind=cap&tenant=a":                  "the rate must be a rate above zero",
		"kind=limit&rate=fast":               "the rate must be a rate above zero",
		"kind=limit&all=&concurrency=0":      "the concurrency must be",
		"kind=limit&all=&concurrency=1%2C00": "the concurrency must be",
	} {
		values, _ := url.ParseQuery(form)
		_, err := readOrder(values)
		if err == nil || web.Problem(err).GetStatus() != http.StatusUnprocessableEntity || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", form, err, want)
		}
	}
}

func TestAFormTrimsNamesButARowCanHandOverAnyName(t *testing.T) {
	t.Parallel()
	typed := map[string]string{`App\Job`: `App\Job`}
	for _, padded := range []string{" acme\t", "\u00a0acme\u200b"} {
		typed[padded] = "acme"
	}
	for _, name := range []string{"acme ", " ", "  a b  ", "acme\n", "\ufeffa", `a\x41`, "\xff"} {
		typed[writeName(name)] = name
	}
	for text, want := range typed {
		form := url.Values{"kind": {"cap"}, "rate": {"5/s"}, "tenant": {text}, "queue": {text}}
		if o, err := readOrder(form); err != nil || apiv1.UnescapeKey(o.Target) != want {
			t.Errorf("%q: the cap is on %q: %v", text, o.Target, err)
		}
		form.Set("kind", "limit")
		if o, err := readOrder(form); err != nil || o.Rule.Tenant != want || o.Rule.Queue != want {
			t.Errorf("%q: the rule is %+v: %v", text, o.Rule, err)
		}
	}
}

// viewOf renders a view of a node that gives one answer to every question.
func viewOf(t *testing.T, name, answer string) string {
	d := dashboardOf(func(into any) error { return json.Unmarshal([]byte(answer), into) })
	html, err := d.View(t.Context(), name, fresh())
	if err != nil {
		t.Fatal(err)
	}
	return string(html)
}

func TestTheHeadline(t *testing.T) {
	t.Parallel()
	const well = `{"name": "a", "state": "ok"}, {"name": "b", "state": "ok"}, {"name": "c", "state": "ok"}, `
	for answer, want := range map[string]string{
		`{}`: "Nothing is wrong",
		`{"shards": [{"name": "a"}, {"name": "b", "down": true}], "incidents": [{"state": "open"}]}`: "Shard b is down; 1 incident is open",
		`{"stores": [` + well + well + `{"name": "z", "state": "unknown"}]}`:                         "Store z cannot be read",
		`{"tenants": [{"tenant": "acme", "cap": {"refused_per_second": 1976}}]}`:                     "Tenant acme is capped: 1976 requests a second are refused",
		`{"groups": [{"state": "quarantined", "count": 2450}]}`:                                      "2,450 jobs in quarantine",
		`{"partial": "etcd is away"}`:                                                                "Part of the fleet cannot be seen",
	} {
		html := viewOf(t, "overview", answer)
		if !strings.Contains(html, ">"+want+"</h1>") || strings.Contains(answer, `"z"`) && !strings.Contains(html, ">z</span>") {
			t.Errorf("%s: want %q in\n%s", answer, want, html)
		}
	}
}

func TestAnInterventionThatMatchesNothingSaysSo(t *testing.T) {
	t.Parallel()
	const traffic = `"matched": {"busy": 3}, "stores": [{"name": "main", "apps": [{"name": "backfill", "refused": 1}]}],
		"tenants": [{"tenant": "acme", "requests_per_second": 5}, {"tenant": "acmee"}]`
	for iv, want := range map[string]bool{
		`"kind": "cap", "target": "acme"`: false, `"kind": "cap", "target": "acmee"`: true,
		`"kind": "deny", "target": "backfill"`: false, `"kind": "deny", "target": "backfill/other"`: true,
		`"kind": "limit", "id": "busy"`: false, `"kind": "limit", "id": "other"`: true,
		`"kind": "pin", "target": "k"`: false, `"kind": "pin", "target": "k"}, {"kind": "bypass"`: true,
	} {
		html := viewOf(t, "interventions", `{"interventions": [{`+iv+`}], `+traffic+`}`)
		if got := strings.Contains(html, `class="idle`); got != want {
			t.Errorf("%s is idle: %v", iv, got)
		}
	}
}

func TestAnEstimateIsMarked(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"overview", "jobs"} {
		html := viewOf(t, name, `{"jobs": [{"class": "A", "backlog": 30173, "estimated": true}]}`)
		if !strings.Contains(html, "~30,173") || !strings.Contains(html, "marks an estimate") {
			t.Error(html)
		}
	}
}

func TestASlowAnswerHoldsUpNoViewAndIsShownAsOld(t *testing.T) {
	t.Parallel()
	var frozen sync.RWMutex
	d := dashboardOf(func(answer any) error {
		frozen.RLock()
		defer frozen.RUnlock()
		return json.Unmarshal([]byte(`{"jobs": [{"class": "Import"}]}`), answer)
	})
	d.newView(t.Context(), nil).Jobs()
	d.feeds.jobs.answered, d.patience = time.Now().Add(-time.Hour), time.Millisecond
	frozen.Lock()
	defer frozen.Unlock()
	html, err := d.View(t.Context(), "jobs", fresh())
	if err != nil || !strings.Contains(string(html), "Import") || !strings.Contains(string(html), "figures are 1h0m old") {
		t.Errorf("%v\n%s", err, html)
	}
}

func TestAnIncidentShowsWhatWasDoneAndOffersItsSuggestionAfterwards(t *testing.T) {
	t.Parallel()
	html := viewOf(t, "incidents", `{"incidents": [{"state": "open", "suggestion": {"text": "Limit them."},
		"action": {"text": "quarantine class=Import", "ended_at": "2030-01-01T00:00:00Z", "ended_by": "sam"}}]}`)
	done, suggested, _ := strings.Cut(html, "<dt>Suggested")
	if !strings.Contains(done, "quarantine class=Import") || strings.Contains(done, "Limit them.") || !strings.Contains(suggested, "data-apply") {
		t.Error(html)
	}
}
