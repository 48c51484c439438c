package keys

import (
	"fmt"
	"slices"
	"testing"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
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
		top := topOf(reports, "requests", 2)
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
	if keys := topOf(reports, "writes", 100).Keys; len(keys) != 1 || keys[0].Key != "counter" {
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
		if hot = hotInSum(sumReports([]Report{r, r}), 1000, hot); slices.Contains(hot, key) != step.want {
			t.Errorf("at %v on each of two nodes: %q", step.each, hot)
		}
	}
}

func TestAReportAndASumAreCutDown(t *testing.T) {
	keys := map[string]heat.Load{"large": {Reads: 1, Bytes: 1e6}}
	for i := range 500 {
		keys[fmt.Sprint(i)] = heat.Load{Reads: float64(10 + i)}
	}
	head := report("n", apiv1.ModeProtect, keys).head()
	if len(head.Load.Keys) != 101 || topOf([]Report{head}, "bytes", 1).Keys[0].Key != "large" {
		t.Fatalf("got %.200v", fmt.Sprint(head))
	}
	head.Node.Threshold = 2000
	if sum := sumReports([]Report{head, head}); len(sum.Load.Keys) != 10 || sum.Load.Keys[9].Reads != 1000 {
		t.Errorf("the sum has %+v", sum.Load.Keys)
	}
}
