package human

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Ends says when an intervention ends.
func Ends(iv apiv1.Intervention) string {
	if iv.ExpiresAt.IsZero() {
		return "when undone"
	}
	return "in " + Duration(time.Until(iv.ExpiresAt))
}

// Notices gives each of the nodes' notices once, and names the nodes unless it is true of all.
func Notices(all []apiv1.Node) []string {
	var order []string
	nodes := map[string][]string{}
	for _, node := range all {
		for _, notice := range node.Notices {
			if nodes[notice] == nil {
				order = append(order, notice)
			}
			nodes[notice] = append(nodes[notice], node.Name)
		}
	}
	for i, notice := range order {
		if len(nodes[notice]) < len(all) {
			order[i] = strings.Join(nodes[notice], ", ") + ": " + notice
		}
	}
	return order
}

// SignalValue prints one of a signal's values with its unit.
func SignalValue(s apiv1.Signal, value *float64) string {
	switch {
	case value == nil:
		return "?"
	case s.Lag:
		return Roughly(*value) + "s"
	}
	return Roughly(*value)
}

// KeyAction says what is done about a key.
func KeyAction(k apiv1.KeyLoad) string {
	if len(k.Actions) == 0 && k.Hot {
		return "hot"
	}
	return strings.Join(k.Actions, ", ")
}

// Culprit names who is blamed, with the doubt if there is any.
func Culprit(c *apiv1.Culprit) string {
	switch {
	case c == nil:
		return "-"
	case c.Strong:
		return c.Text
	}
	return "possibly " + c.Text
}

// Action says who acted in an incident, and what came of it.
func Action(a *apiv1.Action) string {
	if a == nil {
		return "-"
	}
	text := fmt.Sprintf("%s by %s, %s", a.Intervention, a.Actor, strings.ReplaceAll(a.Outcome, "_", " "))
	switch {
	case a.InForce():
		return text
	case a.EndedBy == "":
		return text + ", expired"
	}
	return text + ", ended by " + a.EndedBy
}

// Lasted says for how long an incident has gone on.
func Lasted(in apiv1.Incident) string {
	return Duration(cmp.Or(in.EndedAt, time.Now()).Sub(in.OpenedAt))
}

// Measured returns when an incident's evidence was taken.
func Measured(in apiv1.Incident) time.Time {
	at := in.OpenedAt
	for _, step := range in.Timeline {
		if step.What == apiv1.StepNamed {
			at = step.At
		}
	}
	return at
}

// AwaitsPerson reports whether an incident is open, with a suggestion that could be applied now.
func AwaitsPerson(in apiv1.Incident) bool {
	return in.State == apiv1.IncidentOpen && in.Suggests()
}

// Backlog gives a load's queued jobs, with a ~ if that is an estimate.
func Backlog(l apiv1.JobLoad) string {
	if l.Estimated {
		return "~" + humanize.Comma(l.Backlog)
	}
	return humanize.Comma(l.Backlog)
}

// Matches sums up a rule's dry run.
func Matches(loads []apiv1.JobLoad) string {
	var backlog, recent, held int64
	about := ""
	for _, l := range loads {
		if l.Estimated {
			about = "about "
		}
		backlog, recent, held = backlog+l.Backlog, recent+l.Enqueued, held+l.Held
	}
	return fmt.Sprintf("%s%s in the queues now, %s held, and %s enqueued in the last minute",
		about, Plural(backlog, "job"), humanize.Comma(held), humanize.Comma(recent))
}

// Wait words how long a load's oldest queued job has waited.
func Wait(l apiv1.JobLoad) string {
	if l.Backlog == 0 {
		return "-"
	}
	return Duration(time.Duration(l.WaitSeconds * float64(time.Second)))
}
