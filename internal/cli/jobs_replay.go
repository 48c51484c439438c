package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
)

// work runs long work with a progress bar, and says how far it came, even if it failed.
func work(ctx context.Context, con *console, doing, did string, run func(reporter) (jobProgress, error)) error {
	report, stop := track(con, jobProgress{}, func(p jobProgress) step {
		if p.Total == 0 {
			return step{doing, -1, "jobs"}
		}
		return step{doing, float64(p.Done) / float64(p.Total), humanize.Comma(p.Done) + " of " + count(p.Total, "job")}
	})
	p, err := run(report)
	stop()

	if ctx.Err() != nil && err != nil {
		err = errors.New("interrupted")
	}
	if err != nil && p.Done > 0 {
		return fmt.Errorf("%w\n%s at least %s of %s; run the command again to carry on",
			err, strings.ToLower(did), humanize.Comma(p.Done), count(p.Total, "job"))
	}
	if err == nil && p.Skipped > 0 {
		con.notef("Left in quarantine, because a rule in force still matches: %s.", count(p.Skipped, "job"))
	}
	return con.done(err, p, "%s %s.", did, count(p.Done, "job"))
}

type (
	jobProgress = heatsink.JobProgress
	reporter    = func(jobProgress)
)

type jobsReplayCmd struct {
	Rate   config.Rate `default:"500/s" placeholder:"RATE" help:"How fast; default ${default}."`
	DryRun bool        `help:"List the jobs that the flags pick, and change nothing."`
	Stop   selector    `placeholder:"ID" help:"Stop the replay that jobs held lists, wherever it was started."`
	heldFlags
	actFlags
}

func (*jobsReplayCmd) Help() string {
	return `Undo the quarantine first: jobs that it still matches stay where they are.
Ctrl-C stops the replay, and running it again carries on.

Examples:

  heatsink jobs replay --class ReportJob --tenant 42 --rate 50/s`
}

func (c *jobsReplayCmd) Run(ctx context.Context, con *console) error {
	switch {
	case c.Stop != "" && c.DryRun:
		return usagef("--stop has no dry run; jobs held lists the replays")
	case c.Stop != "":
		err := con.node.StopReplay(ctx, string(c.Stop))
		return con.done(err, struct{}{}, "The replay is stopping. The rest stay held.")
	case c.DryRun && c.Rule != "":
		return c.list(ctx, con, "")
	case c.DryRun:
		return c.list(ctx, con, quarantined)
	}
	return work(ctx, con, "Replaying", "Replayed", func(report reporter) (jobProgress, error) {
		return con.node.ReplayJobs(ctx, c.filter(""), float64(c.Rate), report)
	})
}

type jobsPurgeCmd struct {
	State  string `enum:"quarantined,parked,outbound" default:"quarantined" placeholder:"STATE" help:"Delete jobs that are quarantined (the default), parked or outbound."`
	All    bool   `help:"Confirm a purge that names no class, tenant, queue or rule."`
	Yes    bool   `short:"y" help:"Do not ask."`
	DryRun bool   `help:"List the jobs that the flags pick, and change nothing."`
	heldFlags
	actFlags
}

func (*jobsPurgeCmd) Help() string {
	return `It says how many jobs would go, and asks first.

Examples:

  heatsink jobs purge --class ReportJob --tenant 42`
}

func (c *jobsPurgeCmd) Run(ctx context.Context, con *console) error {
	switch {
	case c.DryRun:
		return c.list(ctx, con, c.State)
	case !c.All && c.Class+c.Tenant+c.Queue+c.Rule == "":
		return usagef("name a --class, --tenant, --queue or --rule, or confirm with --all")
	case !c.Yes:
		held, err := c.held(ctx, con, c.State)
		if err != nil {
			return err
		}
		if held.Total == 0 {
			return con.done(nil, heatsink.JobProgress{Finished: true}, "No such job is %s.", c.State)
		}
		if err := confirm(ctx, con, "Delete "+count(held.Total, c.State+" job")+" for good?"); err != nil {
			return err
		}
	}
	return work(ctx, con, "Purging", "Purged", func(report reporter) (jobProgress, error) {
		return con.node.PurgeJobs(ctx, c.filter(c.State), c.All, report)
	})
}

type jobsEvacuateCmd struct {
	Rate      config.Rate `placeholder:"RATE" help:"How fast, such as 500/s; by default, at once."`
	UndoRules bool        `help:"Undo every job rule first."`
	DryRun    bool        `help:"List the jobs that would go back, and change nothing."`
	actFlags
}

func (*jobsEvacuateCmd) Help() string {
	return `Quarantined jobs go back too, and will run: purge those that must not.
It is refused while job rules are in force.

Examples:

  heatsink jobs evacuate --undo-rules --rate 2000/s`
}

func (c *jobsEvacuateCmd) Run(ctx context.Context, con *console) error {
	if c.DryRun {
		return heldFlags{}.list(ctx, con, "")
	}
	if c.UndoRules {
		if err := c.undoRules(ctx, con); err != nil {
			return err
		}
	}
	return work(ctx, con, "Returning", "Returned", func(report reporter) (jobProgress, error) {
		return con.node.EvacuateJobs(ctx, float64(c.Rate), report)
	})
}

func (c *jobsEvacuateCmd) undoRules(ctx context.Context, con *console) error {
	rules, err := con.node.JobRules(ctx)
	for _, rule := range rules {
		if _, err := con.node.Undo(ctx, rule.ID); err != nil {
			return err
		}
		con.notef("Undone: %s %s.", rule.Action, rule.ID)
	}
	return err
}
