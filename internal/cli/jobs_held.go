package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
)

const quarantined = "quarantined"

// heldFlags is embedded by every command that picks held jobs.
type heldFlags struct {
	matchFlags
	Rule selector `placeholder:"ID" help:"Only jobs that this rule held."`
	serverFlags
	jsonFlag
}

func (f heldFlags) filter(state string) heatsink.JobFilter {
	return heatsink.JobFilter{Class: string(f.Class), Tenant: string(f.Tenant), Queue: string(f.Queue), Rule: string(f.Rule), State: state}
}

func (f heldFlags) held(ctx context.Context, con *console, state string) (heatsink.HeldJobs, error) {
	client, err := f.client()
	if err != nil {
		return heatsink.HeldJobs{}, err
	}
	held, err := scan(ctx, con, func(ctx context.Context) (heatsink.HeldJobs, error) { return client.HeldJobs(ctx, f.filter(state)) })
	if held.Warning != "" {
		con.notef("Some jobs are not counted: %s", held.Warning)
	}
	return held, err
}

func (f heldFlags) list(ctx context.Context, con *console, state string) error {
	held, err := f.held(ctx, con, state)
	switch {
	case err != nil:
		return err
	case f.JSON:
		return con.json(held)
	case held.Total == 0:
		con.notef("No such job is %s.", cmp.Or(state, "held"))
		return nil
	}
	var rows [][]string
	for _, g := range held.Groups {
		rows = append(rows, []string{
			humanize.Comma(g.Count), describeState(g.State, "", g.Separate), g.Class, cmp.Or(g.Tenant, "-"), g.Queue,
			g.Action + " " + g.Rule, shortDuration(time.Since(g.Oldest)),
		})
	}
	err = con.table([]string{"JOBS", "STATE", "CLASS", "TENANT", "QUEUE", "RULE", "OLDEST"}, rows)
	if len(rows) > 1 {
		con.notef("%s in all.", count(held.Total, "job"))
	}
	return err
}

func describeState(state, shell string, separate bool) string {
	switch {
	case shell != "":
		return state + " (shell " + shell + ")"
	case separate:
		return state + " (separate)"
	}
	return state
}

// work runs long work with a progress bar, and says how far it came, even if it failed.
func (f heldFlags) work(ctx context.Context, con *console, doing, did string,
	run func(*heatsink.Client, func(heatsink.JobProgress)) (heatsink.JobProgress, error),
) error {
	client, err := f.client()
	if err != nil {
		return err
	}
	var latest atomic.Pointer[heatsink.JobProgress]
	stop := showProgress(con.err, isTerminal(con.err), func() step {
		p := latest.Load()
		if p == nil || p.Total == 0 {
			return step{doing, -1, "jobs"}
		}
		return step{doing, float64(p.Done+p.Skipped) / float64(p.Total), humanize.Comma(p.Done) + " of " + count(p.Total, "job")}
	})
	p, err := run(client, func(p heatsink.JobProgress) { latest.Store(&p) })
	stop()
	if ctx.Err() != nil && err != nil {
		err = errors.New("interrupted")
	}
	if err != nil && p.Done > 0 {
		return fmt.Errorf("%w\n%s at least %s of %s; run the command again to carry on", err, strings.ToLower(did), humanize.Comma(p.Done), count(p.Total, "job"))
	}
	if err == nil && p.Skipped > 0 {
		con.notef("Left in quarantine, because a rule in force still matches: %s.", count(p.Skipped, "job"))
	}
	return f.done(con, err, p, "%s %s.", did, count(p.Done, "job"))
}

type jobsHeldCmd struct {
	State string `enum:",quarantined,parked,outbound" default:"" placeholder:"STATE" help:"Only jobs that are quarantined, parked or outbound."`
	heldFlags
}

func (*jobsHeldCmd) Help() string {
	return `Quarantined jobs wait for a person. Parked ones return by themselves, and outbound ones are on their way to a shell.

Examples:

  heatsink jobs held
  heatsink jobs held --tenant 42`
}

func (c *jobsHeldCmd) Run(ctx context.Context, con *console) error { return c.list(ctx, con, c.State) }

type jobsFindCmd struct {
	JID selector `arg:"" name:"jid" help:"The job's ID."`
	serverFlags
	jsonFlag
}

func (*jobsFindCmd) Help() string {
	return `With --json it also prints the payload. The exit status is 1 if the job is nowhere.

Examples:

  heatsink jobs find b539c1d0a2f4e6778899aabb`
}

func (c *jobsFindCmd) Run(ctx context.Context, con *console) error {
	client, err := c.client()
	if err != nil {
		return err
	}
	found, err := scan(ctx, con, func(ctx context.Context) (heatsink.JobLocations, error) { return client.FindJob(ctx, string(c.JID)) })
	if found.Warning != "" {
		con.notef("Some places were not searched: %s", found.Warning)
	}
	switch {
	case err != nil:
		return err
	case len(found.Locations) == 0:
		return fmt.Errorf("no job with the ID %.100q was found; one that has finished, or was dropped or purged, leaves no trace", string(c.JID))
	case c.JSON:
		return con.json(found)
	}
	var rows [][]string
	for _, l := range found.Locations {
		since := "-"
		if !l.Since.IsZero() {
			since = l.Since.Local().Format(time.RFC3339)
		}
		rows = append(rows, []string{
			describeState(l.State, l.Shell, l.Separate), l.Class, cmp.Or(l.Tenant, "-"), l.Queue, cmp.Or(strings.TrimSpace(l.Action+" "+l.Rule), "-"), since,
		})
	}
	return con.table([]string{"STATE", "CLASS", "TENANT", "QUEUE", "RULE", "SINCE"}, rows)
}

type jobsReplayCmd struct {
	Rate   config.Rate `default:"500/s" placeholder:"RATE" help:"How fast; default ${default}."`
	DryRun bool        `help:"List the jobs that the flags pick, and change nothing."`
	heldFlags
}

func (*jobsReplayCmd) Help() string {
	return `Undo the quarantine first: jobs that it still matches stay where they are. Ctrl-C stops the replay, and running it again carries on.

Examples:

  heatsink jobs replay --class ReportJob --tenant 42 --rate 50/s`
}

func (c *jobsReplayCmd) Run(ctx context.Context, con *console) error {
	if c.DryRun {
		return c.list(ctx, con, quarantined)
	}
	return c.work(ctx, con, "Replaying", "Replayed", func(client *heatsink.Client, report func(heatsink.JobProgress)) (heatsink.JobProgress, error) {
		return client.ReplayJobs(ctx, c.filter(""), float64(c.Rate), report)
	})
}

type jobsPurgeCmd struct {
	State  string `enum:"quarantined,parked,outbound" default:"quarantined" placeholder:"STATE" help:"Delete jobs that are quarantined (the default), parked or outbound."`
	All    bool   `help:"Confirm a purge that names no class, tenant, queue or rule."`
	Yes    bool   `short:"y" help:"Do not ask."`
	DryRun bool   `help:"List the jobs that the flags pick, and change nothing."`
	heldFlags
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
			return c.done(con, nil, heatsink.JobProgress{Finished: true}, "No such job is %s.", c.State)
		}
		if err := confirm(ctx, con, "Delete "+count(held.Total, c.State+" job")+" for good?"); err != nil {
			return err
		}
	}
	return c.work(ctx, con, "Purging", "Purged", func(client *heatsink.Client, report func(heatsink.JobProgress)) (heatsink.JobProgress, error) {
		return client.PurgeJobs(ctx, c.filter(c.State), c.All, report)
	})
}

type jobsEvacuateCmd struct {
	Rate   config.Rate `placeholder:"RATE" help:"How fast, such as 500/s; by default, at once."`
	DryRun bool        `help:"List the jobs that would go back, and change nothing."`
	serverFlags
	jsonFlag
}

func (*jobsEvacuateCmd) Help() string {
	return `Quarantined jobs go back too, and will run: purge those that must not. Undo every job rule first.

Examples:

  heatsink jobs evacuate --rate 2000/s`
}

func (c *jobsEvacuateCmd) Run(ctx context.Context, con *console) error {
	all := heldFlags{serverFlags: c.serverFlags, jsonFlag: c.jsonFlag}
	if c.DryRun {
		return all.list(ctx, con, "")
	}
	return all.work(ctx, con, "Returning", "Returned", func(client *heatsink.Client, report func(heatsink.JobProgress)) (heatsink.JobProgress, error) {
		return client.EvacuateJobs(ctx, float64(c.Rate), report)
	})
}
