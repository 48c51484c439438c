package cli

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/human"
)

type incidentsCmd struct {
	ID    string `arg:"" optional:"" help:"Show this incident, with its evidence and timeline."`
	Apply bool   `help:"Run the incident's suggestion, and print the intervention's id."`
	serverFlags
	jsonFlag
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
	client, err := c.client()
	if err != nil {
		return err
	}
	if id == "" {
		return c.list(ctx, con, client)
	}
	fetch := client.Incident
	if c.Apply {
		fetch = client.ApplySuggestion
	}
	in, err := fetch(ctx, id)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return con.json(in)
	case c.Apply:
		return con.linef("%s", in.Action.Intervention)
	}
	return printLines(con, describeIncident(in))
}

func (c *incidentsCmd) list(ctx context.Context, con *console, client *heatsink.Client) error {
	list, err := client.Incidents(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return con.json(list)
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
	if err := con.table(header, rows); err != nil {
		return err
	}
	return printLines(con, advice)
}

func describeIncident(in heatsink.Incident) []string {
	lines := []string{fmt.Sprintf("Incident %s is %s. %s", in.ID, in.State, in.Summary)}
	if in.Now != nil {
		lines = append(lines, "Now: "+in.Now.Text)
	}
	lines = append(lines, "", "Evidence, as of "+human.Measured(in).Local().Format(time.RFC3339))
	for _, sentence := range in.Evidence {
		lines = append(lines, "  "+sentence)
	}
	lines = append(lines, "", "Timeline")
	for _, step := range in.Timeline {
		lines = append(lines, "  "+step.At.Local().Format(time.RFC3339)+"  "+step.Text)
	}
	if human.AwaitsPerson(in) {
		lines = append(lines, "", "Suggested", "  "+in.Suggestion.Command)
	}
	return lines
}

func printLines(con *console, lines []string) error {
	for _, line := range lines {
		if err := con.linef("%s", line); err != nil {
			return err
		}
	}
	return nil
}
