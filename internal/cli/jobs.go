package cli

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/jobs"
)

type jobsCmd struct {
	Top      jobsTopCmd      `cmd:"" help:"Rank classes and tenants by enqueue rate, backlog and failures."`
	Rule     jobsRuleCmd     `cmd:"" help:"Quarantine, reroute, postpone or limit jobs, or make a queue fair."`
	Held     jobsHeldCmd     `cmd:"" help:"Count the jobs that rules hold."`
	Find     jobsFindCmd     `cmd:"" help:"Say where a job is, and which rule put it there."`
	Replay   jobsReplayCmd   `cmd:"" help:"Put quarantined jobs back in their queues."`
	Purge    jobsPurgeCmd    `cmd:"" help:"Delete held jobs for good."`
	Evacuate jobsEvacuateCmd `cmd:"" help:"Give every held job back, so that Heatsink can be removed."`
}

// scanTimeout is ample for a request that reads through millions of jobs.
const scanTimeout = 10 * time.Minute

// A selector is a flag that narrows a match. It refuses to be empty, since an
// unset shell variable would otherwise widen a rule or a purge.
type selector string

// Decode implements [kong.MapperValue].
func (t *selector) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("string")
	if err != nil {
		return err
	}
	if *t != "" {
		return errors.New("is given twice; it takes one value")
	}
	*t = selector(strings.TrimSpace(fmt.Sprint(token.Value)))
	if *t == "" {
		return errors.New("is empty; leave it out to match any")
	}
	return nil
}

// matchFlags is embedded by every command that picks jobs.
type matchFlags struct {
	Class  selector `placeholder:"CLASS" help:"Only this class, or those that match a pattern such as 'Report*'."`
	Tenant selector `placeholder:"TENANT" help:"Only this tenant."`
	Queue  selector `placeholder:"QUEUE" help:"Only this queue."`

	NoTenant bool `help:"Only jobs that have no tenant."`
}

// scan runs a request that may read through every job, and shows that it is at work.
func scan[T any](ctx context.Context, con *console, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, scanTimeout)
	defer cancel()
	defer patiently(con, "Reading", "jobs")()
	return request(ctx)
}

// confirm asks before jobs are lost.
func confirm(ctx context.Context, con *console, question string) error {
	_, _ = io.WriteString(con.err, apiv1.Printable(question)+" [y/N] ")
	answer, _ := bufio.NewReader(interruptible(ctx, con.in, io.EOF)).ReadString('\n') // no answer is a no
	if !isTerminal(con.in) || answer == "" {
		con.notef("")
	}
	answer = strings.ToLower(strings.TrimSpace(answer))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was changed; answer y, or confirm with --yes")
	}
	return nil
}

type jobsTopCmd struct {
	Class  selector `placeholder:"CLASS" help:"Only this class, or those that match a pattern such as 'Report*'."`
	Tenant selector `placeholder:"TENANT" help:"Only this tenant."`
	Limit  int      `positive:"" default:"20" placeholder:"N" help:"Print at most this many lines; default ${default}."`
	serverFlags
}

func (*jobsTopCmd) Help() string {
	return `The first line is the likeliest culprit: jobs are ranked by the workers that they hold, and then by
their number. Figures are summed over all nodes. RUNNING is as of the workers' last heartbeats.

Examples:

  heatsink jobs top
  heatsink jobs top --tenant 42`
}

func (c *jobsTopCmd) Run(ctx context.Context, con *console) error {
	only := jobs.Rule{Action: jobs.Quarantine, All: true, Class: string(c.Class), Tenant: string(c.Tenant)}
	if err := only.Validate(); err != nil {
		return usageError{err}
	}
	loads, err := scan(ctx, con, con.node.TopJobs)
	if err != nil {
		return err
	}
	loads = slices.DeleteFunc(loads, func(l heatsink.JobLoad) bool {
		return !only.Matches(jobs.Job{Class: l.Class, Tenant: l.Tenant})
	})
	switch {
	case con.asJSON:
		return con.json(apiv1.JobLoads{Jobs: loads[:min(len(loads), c.Limit)]})
	case len(loads) == 0:
		con.notef("No such job is queued, running or held, or was seen in the last minute.")
		return nil
	}
	printLoads(con, loads, c.Limit)
	return nil
}

func printLoads(con *console, loads []heatsink.JobLoad, limit int) {
	var rows [][]string
	for _, l := range loads[:min(len(loads), limit)] {
		oldest := "-"
		if l.OldestSeconds > 0 {
			oldest = (time.Duration(l.OldestSeconds) * time.Second).String()
		}
		rows = append(rows, []string{
			l.Class, cmp.Or(l.Tenant, "-"), humanize.CommafWithDigits(l.Rate, 1),
			human.Backlog(l), humanize.Comma(l.Failures), humanize.Comma(l.Held),
			humanize.Comma(l.Running), oldest, human.Wait(l),
		})
	}
	header := []string{"CLASS", "TENANT", "ENQUEUED/S", "BACKLOG", "FAILED/MIN", "HELD", "RUNNING", "OLDEST", "WAIT"}
	con.table(header, rows)
	if loads[0].Estimated {
		con.notef("A ~ marks an estimate. A long queue is still being counted: ask again in a few seconds.")
	}
	if len(loads) > limit {
		con.notef("And %s more.", humanize.Comma(int64(len(loads)-limit)))
	}
}
