package dashboard

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// oldAfter is the age from which a view says that its figures are old.
const oldAfter = 3 * time.Second

// A verdict answers the first question: is anything wrong?
type verdict struct {
	Level    string // ok, warn or bad
	Headline string
	Current  []apiv1.Incident
	Concerns []string // what is wrong and has no incident
	Remarks  []string // what is merely worth knowing
}

func (v *view) Verdict() verdict {
	top, stores, incidents := v.Top(), v.Stores(), v.Incidents()
	out := verdict{Remarks: human.Notices(top.V.Nodes)}
	if slices.ContainsFunc(top.V.Nodes, func(n apiv1.Node) bool { return n.Degraded }) {
		out.Concerns, out.Remarks = out.Remarks, nil
	}
	open := 0
	for _, in := range incidents.V.Incidents {
		if in.State != apiv1.IncidentEnded {
			out.Current = append(out.Current, in)
		}
		if in.State == apiv1.IncidentOpen {
			open++
		}
	}
	slices.SortStableFunc(out.Current, func(a, b apiv1.Incident) int { return urgency(b.State) - urgency(a.State) })
	for _, err := range []string{top.Err, stores.Err, incidents.Err, incidents.V.Stale} {
		if err != "" {
			out.Concerns = append(out.Concerns, err)
		}
	}
	if err := v.Jobs().Err; err != "" {
		out.Concerns = append(out.Concerns, "the jobs cannot be read: "+err)
	}

	bad := slices.Concat(downShards(top.V), brokenStores(stores.V))
	if open > 0 {
		bad = append(bad, english.Plural(open, "incident is open", "incidents are open"))
	}
	if why := v.partial(); why != "" {
		out.Concerns = slices.DeleteFunc(out.Concerns, func(c string) bool { return c == why }) // A note has it.
		bad = append(bad, "part of the fleet cannot be seen")
	}
	if len(bad) == 0 && len(out.Concerns) > 0 {
		bad = append(bad, "something needs a look")
	}
	held := heldBack(top.V.Tenants, v.Held().V)
	if contained := len(out.Current) - open; contained > 0 {
		held = slices.Insert(held, 0, english.Plural(contained, "incident is contained", "incidents are contained"))
	}
	switch {
	case len(bad) > 0:
		out.Level, out.Headline = "bad", sentence(bad)
	case len(held) > 0:
		out.Level, out.Headline = "warn", sentence(held)
	default:
		out.Level, out.Headline = "ok", "Nothing is wrong"
	}
	return out
}

func sentence(clauses []string) string {
	text := strings.Join(clauses, "; ")
	return strings.ToUpper(text[:1]) + text[1:]
}

// clause says one thing of some names, as in "shard a is down" or "5 shards are down".
func clause(noun string, names []string, ofOne, ofMany string) []string {
	switch {
	case len(names) == 0:
		return nil
	case len(names) == 1:
		return []string{noun + " " + names[0] + " " + ofOne}
	case len(names) <= 3:
		return []string{noun + "s " + english.WordSeries(names, "and") + " " + ofMany}
	}
	return []string{fmt.Sprintf("%d %ss %s", len(names), noun, ofMany)}
}

func downShards(top apiv1.Top) []string {
	var names []string
	for _, s := range top.Shards {
		if s.Down {
			names = append(names, s.Name)
		}
	}
	return clause("shard", names, "is down", "are down")
}

func brokenStores(stores []apiv1.Store) []string {
	in := map[string][]string{}
	for _, store := range stores {
		in[store.State] = append(in[store.State], store.Name)
	}
	return slices.Concat(clause("store", in["unknown"], "cannot be read", "cannot be read"),
		clause("store", in["exceeded"], "is over a threshold", "are over a threshold"))
}

// heldBack says what interventions are keeping from running.
func heldBack(tenants []apiv1.TenantLoad, held apiv1.HeldJobs) []string {
	var capped []string
	var refused float64
	for _, t := range tenants {
		if t.HeldBack() {
			capped, refused = append(capped, t.Tenant), refused+t.Refused()
		}
	}
	effect := "requests are delayed"
	if refused > 0 {
		effect = human.Roughly(refused) + " requests a second are refused"
	}
	clauses := clause("tenant", capped, "is capped: "+effect, "are capped: "+effect)
	var waiting int64
	for _, g := range held.Groups {
		if g.State == quarantined {
			waiting += g.Count
		}
	}
	if waiting > 0 {
		clauses = append(clauses, human.Plural(waiting, "job")+" in quarantine")
	}
	return clauses
}

// partial says why the figures are not the whole fleet's, or is empty.
// It is asked anew each time, so that a node's loss shows within three seconds.
func (v *view) partial() string {
	now := *v
	now.fresh, now.patience = true, v.patience/4
	why := v.feeds.partial.read(&now, func(ctx context.Context) (string, error) {
		return v.node.Fleet.Partial(ctx), nil
	})
	return cmp.Or(why.V, v.Top().V.Partial)
}

// Doubts lists why a view must not be taken at its word. Ask once the view has read all that it shows.
func (v *view) Doubts() (doubts []string) {
	age := v.age
	if why := v.partial(); why != "" {
		doubts = append(doubts, "These figures are partial: "+why+".")
	}
	if down := downShards(v.Top().V); len(down) > 0 {
		doubts = append(doubts, sentence(down)+".")
	}
	if age > oldAfter {
		doubts = append(doubts, "Some of these figures are "+human.Duration(age)+" old.")
	}
	return doubts
}

const quarantined = "quarantined"

// level sorts the states of incidents, signals, moves and held jobs into the page's three colours.
func level(state string) string {
	switch state {
	case apiv1.IncidentOpen, "exceeded", "unknown", "down", apiv1.MoveFailed, quarantined:
		return "bad"
	case apiv1.IncidentEnded, "ok", apiv1.MoveDone:
		return "ok"
	}
	return "warn"
}

func urgency(state string) int { return slices.Index([]string{"ok", "warn", "bad"}, level(state)) }
