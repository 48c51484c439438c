package cli

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

type activeCmd struct {
	History bool `help:"List who lately did what, newest first."`
	serverFlags
	jsonFlag
}

func (*activeCmd) Help() string {
	return `Examples:

  heatsink active
  heatsink active --history`
}

func (c *activeCmd) Run(ctx context.Context, con *console) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	if c.History {
		return c.printHistory(ctx, con, client)
	}
	active, err := client.Active(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return con.json(apiv1.Interventions{Interventions: active})
	case len(active) == 0:
		con.notef("No intervention is in force.")
		return nil
	}
	var rows [][]string
	for _, iv := range active {
		age := human.Duration(time.Since(iv.CreatedAt))
		rows = append(rows, []string{iv.ID, iv.Kind, human.Target(iv), age, human.Ends(iv), iv.Actor, iv.Reason})
	}
	return con.table([]string{"ID", "KIND", "TARGET", "AGE", "ENDS", "ACTOR", "REASON"}, rows)
}

func (c *activeCmd) printHistory(ctx context.Context, con *console, client *heatsink.Client) error {
	events, err := client.History(ctx)
	switch {
	case err != nil:
		return err
	case c.JSON:
		return con.json(apiv1.History{Events: events})
	case len(events) == 0:
		con.notef("No intervention has been made yet.")
		return nil
	}
	var rows [][]string
	for _, e := range events {
		iv := e.Intervention
		at := e.At.Local().Format(time.RFC3339)
		rows = append(rows, []string{at, e.Actor, e.Action, iv.ID, iv.Kind, human.Target(iv), iv.Reason})
	}
	return con.table([]string{"TIME", "ACTOR", "ACTION", "ID", "KIND", "TARGET", "REASON"}, rows)
}

type undoCmd struct {
	ID string `arg:"" help:"The id that active lists."`
	serverFlags
	jsonFlag
}

func (*undoCmd) Help() string {
	return `Examples:

  id=$(heatsink hot bypass)
  heatsink undo "$id"`
}

func (c *undoCmd) Run(ctx context.Context, con *console) error {
	id := strings.TrimSpace(c.ID)
	if id == "" {
		return usagef("the id is empty")
	}
	client, err := c.client()
	if err != nil {
		return err
	}
	held := heldBy(ctx, client, id)
	undone, err := client.Undo(ctx, id)
	if err != nil {
		return err
	}
	if c.JSON {
		return con.json(undone)
	}
	err = con.linef("Undone: %s", strings.TrimSpace(undone.Kind+" "+undone.Target))
	for _, line := range describeHeld(id, held) {
		err = errors.Join(err, con.linef("%s", line))
	}
	return err
}
