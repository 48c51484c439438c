package cli

import (
	"context"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/human"
)

type incidentsCmd struct {
	ID    string `arg:"" optional:"" help:"Show this incident, with its evidence and timeline."`
	Apply bool   `help:"Run the incident's suggestion, and print the intervention's id."`
	serverFlags
}

func (*incidentsCmd) Help() string {
	return `Examples:

  heatsink incidents
  heatsink incidents k3x7q2ma
  heatsink incidents k3x7q2ma --apply`
}

func (c *incidentsCmd) Run(ctx context.Context, con *console) error {
	id := strings.TrimSpace(c.ID)
	if c.Apply && id == "" {
		return usagef("--apply needs an incident's id")
	}
	if id == "" {
		return listIncidents(ctx, con)
	}
	if c.Apply {
		in, err := con.node.ApplySuggestion(ctx, id)
		return show(con, in, err, func(con *console, in heatsink.Incident) { con.linef("%s", in.Action.Intervention) })
	}
	in, err := con.node.Incident(ctx, id)
	return show(con, in, err, printIncident)
}

func listIncidents(ctx context.Context, con *console) error {
	list, err := con.node.Incidents(ctx)
	if err != nil || con.asJSON {
		return con.result(list, err)
	}
	switch {
	case list.Stale != "":
		con.notef("The list may be out of date, because %s", list.Stale)
	case len(list.Incidents) == 0:
		con.notef("There has been no incident.")
		return nil
	}
	var rows [][]string
	var advice []string
	for _, in := range list.Incidents {
		rows = append(rows, []string{
			in.ID, in.State, in.OpenedAt.Local().Format(time.RFC3339), human.Lasted(in),
			in.Kind, in.Subject, human.Culprit(in.Culprit), human.Action(in.Action),
		})
		if human.AwaitsPerson(in) {
			advice = append(advice, "", "For "+in.ID+": "+in.Suggestion.Text, "  "+in.Suggestion.Command)
		}
	}
	header := []string{"ID", "STATE", "OPENED", "LASTED", "KIND", "SUBJECT", "CULPRIT", "ACTION"}
	con.table(header, rows)
	return con.lines(advice)
}

func printIncident(con *console, in heatsink.Incident) {
	con.linef("Incident %s is %s. %s", in.ID, in.State, in.Summary)
	if in.Now != nil {
		con.linef("Now: %s", in.Now.Text)
	}
	con.heading("Evidence, as of "+human.Measured(in).Local().Format(time.RFC3339), in.Evidence...)
	con.heading("Timeline")
	for _, step := range in.Timeline {
		con.linef("  %s  %s", step.At.Local().Format(time.RFC3339), step.Text)
	}
	if human.AwaitsPerson(in) {
		con.heading("Suggested", in.Suggestion.Command)
	}
}
