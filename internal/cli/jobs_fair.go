package cli

import (
	"context"

	"github.com/heatsink/heatsink/jobs"
)

type fairCmd struct {
	Queue  selector `placeholder:"QUEUE" help:"The queue to make fair."`
	All    bool     `help:"Make every queue fair."`
	DryRun bool     `help:"Show whose jobs would take turns, and change nothing."`
	interventionFlags
}

func (*fairCmd) Help() string {
	return `Prints the rule's id. Tenants take turns, and one that is alone gets every worker, so the rule can stay
in force. It also takes in what is already queued. jobs.tenant_weights changes the shares.

Examples:

  heatsink jobs rule fair --queue default
  heatsink jobs rule fair --all`
}

func (c *fairCmd) Run(ctx context.Context, con *console) error {
	if c.All == (c.Queue != "") {
		return usagef("give either --queue or --all")
	}
	flags := ruleFlags{All: c.All, DryRun: c.DryRun, interventionFlags: c.interventionFlags}
	flags.Queue = c.Queue
	return flags.create(ctx, con, jobs.Rule{Action: jobs.Fair}, false)
}
