package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

type historyCmd struct {
	Text   string        `arg:"" optional:"" help:"A part of the target, the reason or an ID."`
	Actor  string        `placeholder:"NAME" help:"A part of the actor's name."`
	Action string        `placeholder:"ACTION" help:"Such as created, undone, replayed, purged or cancelled."`
	Kind   string        `placeholder:"KIND" help:"The kind of intervention, such as cap."`
	People bool          `help:"Leave out what Heatsink and Freno's callers did."`
	Since  time.Duration `placeholder:"DURATION" help:"Go back only this far, such as 2h."`
	Limit  int           `default:"50" placeholder:"N" help:"The length of a page; default ${default}."`
	Before string        `placeholder:"MARK" help:"Go on from where a page ended."`
	serverFlags
}

func (*historyCmd) Help() string {
	return `Examples:

  heatsink history
  heatsink history --people --since 2h
  heatsink history acme --action purged`
}

func (c *historyCmd) Run(ctx context.Context, con *console) error {
	if c.Limit < 1 || c.Since < 0 {
		return usagef("--limit and --since must be above zero")
	}
	query := heatsink.HistoryQuery{
		Text: c.Text, Actor: c.Actor, Action: c.Action, Kind: c.Kind, People: c.People,
		Before: c.Before, Limit: min(c.Limit, apiv1.MaxHistoryPage),
	}
	if c.Since > 0 {
		query.Since = time.Now().Add(-c.Since)
	}
	page, err := con.node.SearchHistory(ctx, query)
	if err != nil || con.asJSON {
		return con.result(page, err)
	}
	var rows [][]string
	for _, e := range page.Events {
		at, iv, target, count := e.At.Local().Format(time.RFC3339), e.Intervention, e.Target, ""
		if iv.ID != "" {
			target = human.Target(iv)
		} else {
			count = strconv.FormatInt(e.Count, 10)
		}
		rows = append(rows, []string{at, e.Actor, e.Action, iv.ID, iv.Kind, target, count, e.Reason})
	}
	header := []string{"TIME", "ACTOR", "ACTION", "ID", "KIND", "TARGET", "COUNT", "REASON"}
	err = con.list(header, rows, "The history has no such entry.")
	if page.Next != "" {
		con.notef("For older entries, add --before %s", page.Next)
	}
	return err
}
