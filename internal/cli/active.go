package cli

import (
	"context"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

type activeCmd struct {
	History bool `help:"List the whole history instead, as heatsink history does page by page."`
	serverFlags
}

func (*activeCmd) Help() string {
	return `Examples:

  heatsink active
  heatsink active --history`
}

func (c *activeCmd) Run(ctx context.Context, con *console) error {
	if c.History {
		all := historyCmd{Limit: apiv1.MaxHistoryPage}
		return all.Run(ctx, con)
	}
	active, err := con.node.Active(ctx)
	if err != nil || con.asJSON {
		return con.result(apiv1.Interventions{Interventions: active}, err)
	}
	var rows [][]string
	for _, iv := range active {
		age := human.Duration(time.Since(iv.CreatedAt))
		rows = append(rows, []string{iv.ID, iv.Kind, human.Target(iv), age, human.Ends(iv), iv.Actor, iv.Reason})
	}
	header := []string{"ID", "KIND", "TARGET", "AGE", "ENDS", "ACTOR", "REASON"}
	return con.list(header, rows, "No intervention is in force.")
}

type undoCmd struct {
	ID      string `arg:"" help:"The id that active lists."`
	Restore bool   `help:"Bring back the intervention that it replaced. That also works after a plain undo."`
	actFlags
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
	held := heldBy(ctx, con.node, id)
	undo := con.node.Undo
	if c.Restore {
		undo = con.node.Restore
	}
	undone, err := undo(ctx, id)
	if err != nil || con.asJSON {
		return con.result(undone, err)
	}
	con.linef("Undone: %s", strings.TrimSpace(undone.Kind+" "+undone.Target))
	if len(undone.Replaces) > 0 && c.Restore {
		con.linef("Back in force: %s", human.Record(undone.Replaces[0]))
	} else if len(undone.Replaces) > 0 {
		const offer = "It had replaced %s. To bring that back: heatsink undo %s --restore"
		con.notef(offer, human.Record(undone.Replaces[0]), id)
	}
	if n := held["parked"]; n > 0 {
		con.linef("Returning as fast as the workers and their store allow: %s.", count(n, "parked job"))
	}
	if n := held["outbound"]; n > 0 {
		con.linef("Returning: %s.", count(n, "outbound job"))
	}
	if n := held[quarantined]; n > 0 {
		con.linef(`Waiting for "heatsink jobs replay --rule %s": %s.`, id, count(n, "quarantined job"))
	}
	return nil
}
