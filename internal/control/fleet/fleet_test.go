package fleet

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

// report puts keys on shard a, beside an idle shard b.
func report(name, mode string, keys map[string]heat.Load) Report {
	r := Report{Node: apiv1.Node{Name: name, Mode: mode}, Load: heat.Summary{Shards: []heat.ShardLoad{{Name: "a"}, {Name: "b"}}}}
	for key, load := range keys {
		r.Load.Keys = append(r.Load.Keys, heat.KeyLoad{Key: apiv1.EscapeKey(key), Shard: "a", Load: load})
		total := &r.Load.Shards[0].Load
		total.Reads, total.Writes, total.Saved = total.Reads+load.Reads, total.Writes+load.Writes, total.Saved+load.Saved
	}
	return r
}

func TestTopKeepsSavedApartFromWouldSave(t *testing.T) {
	reports := []Report{
		report("two", apiv1.ModeObserve, map[string]heat.Load{"both": {Reads: 60}, "counter": {Writes: 70}}),
		report("one", apiv1.ModeProtect, map[string]heat.Load{"both": {Reads: 40, Saved: 30}, "rare": {Reads: 1}}),
	}
	reports[0].WouldSave = report("", "", map[string]heat.Load{"both": {Reads: 50, Saved: 50}}).Load
	reports[0].Actions, reports[1].Actions = map[string][]string{"both": {"pinned"}}, map[string][]string{"both": {"pinned", "cached"}}
	for range 2 { // the reports are not changed
		top := Top(reports, "requests", 2)
		if want := (apiv1.Load{Requests: 171, Reads: 101, Writes: 70, Saved: 30, WouldSave: 50}); top.Total != want || top.Shards[0].Load != want {
			t.Errorf("total %+v, shard %+v", top.Total, top.Shards[0])
		}
		first := top.Keys[0]
		if len(top.Keys) != 2 || first.Load != (apiv1.Load{Requests: 100, Reads: 100, Saved: 30, WouldSave: 50}) || !slices.Equal(first.Actions, []string{"cached", "pinned"}) {
			t.Errorf("keys: %+v", top.Keys)
		}
		if top.Skew != 2 || top.Nodes[0].Name != "one" || top.Nodes[0].Requests != 41 {
			t.Errorf("skew %v, nodes %+v", top.Skew, top.Nodes)
		}
	}
	if keys := Top(reports, "writes", 100).Keys; len(keys) != 1 || keys[0].Key != "counter" {
		t.Errorf("by writes: %+v", keys)
	}
}

func TestHotInSumDoesNotFlap(t *testing.T) {
	const key = "bin\xff"
	var hot []string
	for _, step := range []struct {
		each float64
		want bool
	}{{499, false}, {500, true}, {250, true}, {249, false}, {499, false}} {
		r := report("n", apiv1.ModeProtect, map[string]heat.Load{key: {Reads: step.each}})
		if hot = HotInSum([]Report{r, r}, 1000, hot); slices.Contains(hot, key) != step.want {
			t.Errorf("at %v on each of two nodes: %q", step.each, hot)
		}
	}
}

func TestExchange(t *testing.T) {
	store, err := state.Open(t.Context(), state.Options{Dir: t.TempDir()})
	if err != nil {
		t.Fatal(err)
	}
	defer store.Close()
	a, b := NewExchange(store, "a"), NewExchange(store, "b")
	others := func(e *Exchange, at time.Time) []Report {
		t.Helper()
		reports, err := e.Others(at)
		if err != nil {
			t.Fatal(err)
		}
		return reports
	}

	keys := map[string]heat.Load{"large": {Reads: 1, Bytes: 1e6}}
	for i := range 500 {
		keys[fmt.Sprint(i)] = heat.Load{Reads: float64(10 + i)}
	}
	for _, name := range []string{"first", "second"} {
		if err := a.Publish(t.Context(), report(name, apiv1.ModeProtect, keys)); err != nil {
			t.Fatal(err)
		}
		got := others(b, time.Now())
		if len(got) != 1 || got[0].Node.Name != name || len(got[0].Load.Keys) != 101 || Top(got, "bytes", 1).Keys[0].Key != "large" {
			t.Fatalf("got %.200v", fmt.Sprint(got))
		}
	}
	if len(others(a, time.Now())) != 0 || len(others(b, time.Now().Add(MaxAge+time.Second))) != 0 {
		t.Error("a node's own report, or an old one, was counted")
	}
	if err := a.Withdraw(t.Context()); err != nil || len(others(b, time.Now())) != 0 {
		t.Errorf("a withdrawn report was counted: %v", err)
	}
}
