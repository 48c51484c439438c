package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
)

// moveFlags is embedded by the commands that move keys.
type moveFlags struct {
	Rate             config.Rate `default:"200000/s" placeholder:"RATE" help:"The most keys to copy; default ${default}."`
	AllowLarge       bool        `help:"Move keys over 32 MiB too, though each stalls its shard."`
	AllowLessDurable bool        `help:"Accept a target with less persistence or fewer replicas than the source."`
	TrustWriters     bool        `help:"Accept a source that will not show who writes its keys."`
	DeleteStrays     bool        `help:"Delete the keys that its shards hold but do not serve."`
	DryRun           bool        `help:"Check and count, and move nothing."`
	actFlags
}

type tenantMoveCmd struct {
	Tenant string `arg:"" help:"The tenant, as its keys name it."`
	To     string `required:"" placeholder:"SHARD" help:"The shard to move it to."`
	moveFlags
}

func (*tenantMoveCmd) Help() string {
	return `Reads and writes go on. It waits until the old copies are deleted; the move itself runs in a node.

Examples:

  heatsink tenant move acme --to big --dry-run
  heatsink tenant move acme --to big --rate 20000/s`
}

func (c *tenantMoveCmd) Run(ctx context.Context, con *console) error {
	return c.move(ctx, con, heatsink.MoveRequest{Kind: apiv1.MoveTenant, Tenant: c.Tenant, To: c.To})
}

type tenantSpreadCmd struct {
	Tenant string `arg:"" help:"The tenant, as its keys name it."`
	Yes    bool   `short:"y" help:"Do not ask after the warning."`
	moveFlags
}

func (*tenantSpreadCmd) Help() string {
	return `Its keys go over all shards that have slots, by what follows the tenant's name. Commands over
several of them then need a common {tag} there.

Examples:

  heatsink tenant spread acme --dry-run`
}

func (c *tenantSpreadCmd) Run(ctx context.Context, con *console) error {
	req := heatsink.MoveRequest{Kind: apiv1.MoveSpread, Tenant: c.Tenant}
	if c.DryRun {
		return c.move(ctx, con, req)
	}
	// Spreading can break an app, so its warnings come before anything is queued.
	trial := c.moveFlags
	trial.DryRun = true
	plan, err := trial.start(ctx, con, req, nil)
	if err == nil && !c.Yes && isTerminal(con.in) {
		err = confirm(ctx, con, "Spread "+describePlan(plan)+"?")
	}
	if err != nil {
		return err
	}
	return c.move(ctx, con, req, plan.Warnings...)
}

type shardRebalanceCmd struct {
	Drain []string `placeholder:"SHARD" help:"Leave this shard without slots, so that it can be removed."`
	moveFlags
}

func (*shardRebalanceCmd) Help() string {
	return `It gives each shard under redis.shards an even share of the slots, and moves their keys.
After --twemproxy-config it moves all keys to slots, so stop twemproxy first.

Examples:

  heatsink shard rebalance --dry-run
  heatsink shard rebalance --drain c`
}

func (c *shardRebalanceCmd) Run(ctx context.Context, con *console) error {
	return c.move(ctx, con, heatsink.MoveRequest{Kind: apiv1.MoveRebalance, Drain: c.Drain})
}

// start has a node check the move, and prints the warnings that are not among those shown.
func (f moveFlags) start(
	ctx context.Context, con *console, req heatsink.MoveRequest, shown []string,
) (heatsink.Move, error) {
	req.Rate, req.AllowLarge, req.DryRun = float64(f.Rate), f.AllowLarge, f.DryRun
	req.AllowLessDurable, req.TrustWriters, req.DeleteStrays = f.AllowLessDurable, f.TrustWriters, f.DeleteStrays
	checking := step{name: "checking", done: -1, detail: "every key that would move"}
	stop := showProgress(con.err, isTerminal(con.err), func() step { return checking })
	move, err := con.node.StartMove(ctx, req)
	stop()
	warnOf(con, move, shown)
	return move, err
}

func warnOf(con *console, move heatsink.Move, shown []string) {
	for _, warning := range move.Warnings {
		if !slices.Contains(shown, warning) {
			con.notef("Warning: %s.", warning)
		}
	}
}

func (f moveFlags) move(ctx context.Context, con *console, req heatsink.MoveRequest, shown ...string) error {
	move, err := f.start(ctx, con, req, shown)
	if err != nil {
		return err
	}
	if !f.DryRun {
		con.notef("Move %s: %s. To undo it before it switches: heatsink move abort %[1]s", move.ID, describePlan(move))
		return awaitMove(ctx, con, move, apiv1.MoveDone)
	}
	return con.done(nil, move, "Would move %s. Nothing was changed.", describePlan(move))
}

func describePlan(m heatsink.Move) string {
	text := fmt.Sprintf("%s keys (%s)", humanize.Comma(m.Keys), humanize.IBytes(uint64(max(m.Bytes, 0))))
	if m.Kind == apiv1.MoveRebalance {
		text += " in " + humanize.Comma(int64(m.Slots)) + " slots"
	}
	if len(m.Sources) > 0 {
		text += " from " + strings.Join(m.Sources, ", ") + " to " + strings.Join(m.Targets, ", ")
	}
	return text
}

const movePoll = 50 * time.Millisecond

// followMove shows a move's progress until it ends.
func followMove(ctx context.Context, con *console, move heatsink.Move) (_ heatsink.Move, err error) {
	report, stop := track(con, move, moveStep)
	id := move.ID
	for err == nil && !move.Over() {
		time.Sleep(movePoll)
		move, err = con.node.Move(ctx, id)
		report(move)
	}
	stop()
	if err != nil {
		return move, fmt.Errorf("%w\nmove %s goes on in the nodes: follow it with heatsink move wait %[2]s, "+
			"or undo it with heatsink move abort %[2]s", cmp.Or(context.Cause(ctx), err), id)
	}
	return move, nil
}

// awaitMove follows a move, and fails unless it ends as wanted.
func awaitMove(ctx context.Context, con *console, move heatsink.Move, want string) error {
	known := move.Warnings
	move, err := followMove(ctx, con, move)
	if err != nil {
		return err
	}
	warnOf(con, move, known)
	if con.asJSON {
		err = con.json(move)
	}
	switch {
	case move.State == apiv1.MoveFailed:
		return fmt.Errorf("move %s failed: %s", move.ID, move.Error)
	case move.State != want:
		return errors.New("move " + move.ID + " was " + move.State)
	case con.asJSON:
		return err
	case move.State == apiv1.MoveAborted:
		return con.linef("Aborted move %s. The keys are where they were.", move.ID)
	case move.Kind == apiv1.MoveRebalance && move.Slots == 0:
		return con.linef("The slots are even already.")
	}
	return con.linef("Moved %s in %v. Requests for them were held for %.0f ms.",
		describePlan(move), move.Ended.Sub(move.Started).Round(10*time.Millisecond), 1000*move.HeldSeconds)
}

func moveStep(m heatsink.Move) step {
	s := step{name: m.State, done: -1, detail: m.Note}
	count := m.Copied
	if m.State == apiv1.MoveDeleting || m.State == apiv1.MoveUndoing {
		count = m.Deleted
	}
	if m.State != apiv1.MoveQueued {
		s.done = float64(count) / float64(max(m.Keys, 1))
		s.detail = strings.TrimSpace(humanize.Comma(count) + " keys  " + m.Note)
	}
	s.detail = apiv1.Printable(s.detail)
	return s
}
