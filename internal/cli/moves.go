package cli

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/apiv1"
)

type moveCmd struct {
	List   moveListCmd   `cmd:"" help:"List moves of keys, and the tenants that they have placed."`
	Wait   moveWaitCmd   `cmd:"" help:"Follow a move until it ends."`
	Abort  moveAbortCmd  `cmd:"" help:"Undo a move that has not switched, or whose target has lost its keys."`
	Forget moveForgetCmd `cmd:"" help:"Stop moves from waiting for a node that is gone for good."`
}

type moveListCmd struct{ serverFlags }

func (*moveListCmd) Help() string {
	return `Moves are started by tenant move, tenant spread and shard rebalance.

Examples:

  heatsink move list`
}

func (c *moveListCmd) Run(ctx context.Context, con *console) error {
	list, err := con.node.Moves(ctx)
	if err != nil || con.asJSON {
		return con.result(list, err)
	}
	if len(list.Moves) == 0 && len(list.Placed) == 0 {
		return con.linef("No keys have been moved.")
	}
	var moves, placed [][]string
	for _, m := range list.Moves {
		moves = append(moves, []string{
			m.ID, m.Started.Local().Format(time.DateTime), strings.TrimSpace(m.Kind + " " + m.Tenant),
			strings.Join(m.Targets, ","),
			m.State, humanize.Comma(m.Copied) + "/" + humanize.Comma(m.Keys), cmp.Or(m.Error, m.Note),
		})
	}
	for _, p := range list.Placed {
		placed = append(placed, []string{p.Tenant, cmp.Or(p.Shard, "(spread)")})
	}
	con.table([]string{"ID", "STARTED", "WHAT", "TO", "STATE", "KEYS", "NOTE"}, moves)
	return con.section([]string{"TENANT", "SHARD"}, placed)
}

type moveWaitCmd struct {
	ID string `arg:"" help:"The move, as move list shows it."`
	serverFlags
}

func (*moveWaitCmd) Help() string {
	return `Any node can be asked. The exit status is 0 only if the move is done.

Examples:

  heatsink move wait k3x9ab2q`
}

func (c *moveWaitCmd) Run(ctx context.Context, con *console) error {
	move, err := con.node.Move(ctx, c.ID)
	if err != nil {
		return err
	}
	return awaitMove(ctx, con, move, apiv1.MoveDone)
}

type moveAbortCmd struct {
	ID    string `arg:"" help:"The move, as move list shows it."`
	Force bool   `help:"End the move even if a shard is gone, and name the shards that may still hold copies."`
	actFlags
}

func (*moveAbortCmd) Help() string {
	return `The keys stay where they are. It waits until the copies are deleted. After the switch it works
only if the target has come back without the keys, and then goes back to their old copies.

With --force it leaves the copies that it cannot delete. A move that has switched then ends too,
and its keys stay on their new shard.

Examples:

  heatsink move abort k3x9ab2q
  heatsink move abort k3x9ab2q --force`
}

func (c *moveAbortCmd) Run(ctx context.Context, con *console) error {
	if c.Force {
		return c.force(ctx, con)
	}
	move, err := con.node.AbortMove(ctx, c.ID)
	if err != nil {
		return err
	}
	want := apiv1.MoveAborted
	if move.State == apiv1.MoveDeleting { // A target has lost its keys, and is filled again if others have not.
		move, err = followMove(ctx, con, move)
		if err != nil {
			return err
		}
		want = move.State
	}
	return awaitMove(ctx, con, move, want)
}

// force succeeds however the move ends.
func (c *moveAbortCmd) force(ctx context.Context, con *console) error {
	move, err := con.node.ForceAbortMove(ctx, c.ID)
	if err == nil {
		move, err = followMove(ctx, con, move)
	}
	if err != nil || con.asJSON {
		return con.result(move, err)
	}
	if move.Error != "" {
		return con.linef("Move %s has ended: %s.", move.ID, move.Error)
	}
	return con.linef("Move %s is %s, and left no copies.", move.ID, move.State)
}

type moveForgetCmd struct {
	Node string `arg:"" help:"The node's name, as the waiting move gives it."`
	actFlags
}

func (*moveForgetCmd) Help() string {
	return `Where Redis forbids CLIENT KILL, a move waits for every node. Forget one only if its process
has ended: if it is merely paused, it can later write to the keys' old home.

Examples:

  heatsink move forget web3:8087`
}

func (c *moveForgetCmd) Run(ctx context.Context, con *console) error {
	return con.done(con.node.ForgetNode(ctx, c.Node), struct{}{}, "Moves no longer wait for %s.", c.Node)
}
