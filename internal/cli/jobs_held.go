package cli

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/human"
)

const quarantined = "quarantined"

// heldFlags is embedded by every command that picks held jobs.
type heldFlags struct {
	matchFlags
	Rule selector `placeholder:"ID" help:"Only jobs that this rule held."`
}

func (f heldFlags) filter(state string) heatsink.JobFilter {
	return heatsink.JobFilter{
		Class: string(f.Class), Tenant: string(f.Tenant), Queue: string(f.Queue), Rule: string(f.Rule), State: state,
		NoTenant: f.NoTenant,
	}
}

func (f heldFlags) held(ctx context.Context, con *console, state string) (heatsink.HeldJobs, error) {
	held, err := scan(ctx, con, func(ctx context.Context) (heatsink.HeldJobs, error) {
		return con.node.HeldJobs(ctx, f.filter(state))
	})
	if held.Warning != "" {
		con.notef("Some jobs are not counted: %s", held.Warning)
	}
	for _, r := range held.Replays {
		con.notef("%s is replaying, and has done %s of %s. To stop it: heatsink jobs replay --stop %s",
			r.Actor, humanize.Comma(r.Done), count(r.Total, "job"), r.ID)
	}
	said := map[string]bool{"": true}
	for _, g := range held.Groups {
		if !said[g.Stuck] {
			said[g.Stuck] = true
			con.notef("Stuck: %s", g.Stuck)
		}
	}
	return held, err
}

func (f heldFlags) list(ctx context.Context, con *console, state string) error {
	held, err := f.held(ctx, con, state)
	if err != nil || con.asJSON {
		return con.result(held, err)
	}
	var rows [][]string
	for _, g := range held.Groups {
		rows = append(rows, []string{
			humanize.Comma(g.Count), describeState(g.State, "", g.Separate), g.Class, cmp.Or(g.Tenant, "-"), g.Queue,
			g.Action + " " + g.Rule, human.Duration(time.Since(g.Oldest)),
		})
	}
	header := []string{"JOBS", "STATE", "CLASS", "TENANT", "QUEUE", "RULE", "OLDEST"}
	err = con.list(header, rows, "No such job is "+cmp.Or(state, "held")+".")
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

type jobsHeldCmd struct {
	State string `enum:",quarantined,parked,outbound" default:"" placeholder:"STATE" help:"Only jobs that are quarantined, parked or outbound."`
	heldFlags
	serverFlags
}

func (*jobsHeldCmd) Help() string {
	return `Quarantined jobs wait for a person. Parked ones return by themselves,
and outbound ones are on their way to a shell.

Examples:

  heatsink jobs held
  heatsink jobs held --tenant 42`
}

func (c *jobsHeldCmd) Run(ctx context.Context, con *console) error { return c.list(ctx, con, c.State) }

type jobsFindCmd struct {
	JID selector `arg:"" name:"jid" help:"The job's ID."`
	serverFlags
}

func (*jobsFindCmd) Help() string {
	return `With --json it also prints the payload. The exit status is 1 if the job is nowhere.

Examples:

  heatsink jobs find b539c1d0a2f4e6778899aabb`
}

func (c *jobsFindCmd) Run(ctx context.Context, con *console) error {
	found, err := scan(ctx, con, func(ctx context.Context) (heatsink.JobLocations, error) {
		return con.node.FindJob(ctx, string(c.JID))
	})
	if found.Warning != "" {
		con.notef("Some places were not searched: %s", found.Warning)
	}
	switch {
	case err != nil:
		return err
	case len(found.Locations) == 0:
		return fmt.Errorf("no job with the ID %.100q was found; "+
			"one that has finished, or was dropped or purged, leaves no trace", string(c.JID))
	case con.asJSON:
		return con.json(found)
	}
	var rows [][]string
	for _, l := range found.Locations {
		since := "-"
		if !l.Since.IsZero() {
			since = l.Since.Local().Format(time.RFC3339)
		}
		rows = append(rows, []string{
			describeState(l.State, l.Shell, l.Separate), l.Class, cmp.Or(l.Tenant, "-"), l.Queue,
			cmp.Or(strings.TrimSpace(l.Action+" "+l.Rule), "-"), since,
		})
	}
	return con.table([]string{"STATE", "CLASS", "TENANT", "QUEUE", "RULE", "SINCE"}, rows)
}

// heldBy counts the jobs that an intervention holds, by state. An undo must not wait for the
// jobs' Redis or fail with it, so after a moment, or for any other kind, there are none.
func heldBy(ctx context.Context, client *heatsink.Client, id string) map[string]int64 {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	held, _ := client.HeldJobs(ctx, heatsink.JobFilter{Rule: id})
	counts := map[string]int64{}
	for _, g := range held.Groups {
		counts[g.State] += g.Count
	}
	return counts
}
