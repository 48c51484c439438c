package cli

import (
	"context"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/jobs"
)

type jobsRuleCmd struct {
	Quarantine quarantineCmd `cmd:"" help:"Hold jobs until someone replays or purges them."`
	Reroute    rerouteCmd    `cmd:"" help:"Send jobs to another queue, or to a shell."`
	Postpone   postponeCmd   `cmd:"" help:"Park jobs while a store is unhealthy."`
	Limit      limitCmd      `cmd:"" help:"Cap how many jobs start in a second, or run at once."`
	Fair       fairCmd       `cmd:"" help:"Share a queue's workers among the tenants that have jobs."`
	List       ruleListCmd   `cmd:"" help:"List the rules in force, with the jobs that each has matched."`
}

// ruleFlags is embedded by every command that creates a job rule.
type ruleFlags struct {
	matchFlags
	All    bool `help:"Confirm a rule that matches every job."`
	DryRun bool `help:"Show what the rule would match, in the queues now and in recent traffic, and change nothing."`
	interventionFlags
}

// create completes a rule with what it matches, and creates or tries it. If ask is set, a person must agree first.
func (f ruleFlags) create(ctx context.Context, con *console, r jobs.Rule, ask bool) error {
	r.Class, r.Tenant, r.Queue, r.All = string(f.Class), string(f.Tenant), string(f.Queue), f.All
	r.NoTenant = f.NoTenant
	if err := r.Validate(); err != nil {
		return usageError{err}
	}
	rule := jobrule.ToWire(r)
	if f.DryRun || ask {
		preview, err := scan(ctx, con, func(ctx context.Context) (heatsink.JobRulePreview, error) {
			return con.node.PreviewJobRule(ctx, rule)
		})
		if err != nil {
			return err
		}
		if f.DryRun {
			con.notes("%s", preview.Caveats)
			return show(con, preview, nil, printDryRun)
		}
		const question = "Discard what is queued or parked, and all that follow, for good?"
		if err := confirm(ctx, con, "The rule matches "+human.Matches(preview.Jobs)+". "+question); err != nil {
			return err
		}
	}
	made, err := con.node.AddJobRule(ctx, rule, f.Reason, f.For)
	con.notes("%s", made.Caveats)
	if err != nil {
		return err
	}
	return printMade(con, made)
}

func printDryRun(con *console, preview heatsink.JobRulePreview) {
	if len(preview.Jobs) > 0 {
		printLoads(con, preview.Jobs, 20)
	}
	con.linef("The rule would match %s. Nothing was changed.", human.Matches(preview.Jobs))
}

type quarantineCmd struct {
	Drop bool `help:"Count and discard the jobs, in place of holding them. It asks first."`
	Yes  bool `short:"y" help:"Do not ask before --drop."`
	ruleFlags
}

func (*quarantineCmd) Help() string {
	return `Prints the rule's id. It also takes what is already queued.
Once it is undone, its jobs wait for jobs replay or jobs purge.

Examples:

  heatsink jobs rule quarantine --class ReportJob --tenant 42 --dry-run
  heatsink jobs rule quarantine --class ReportJob --tenant 42 --reason "full table scans"`
}

func (c *quarantineCmd) Run(ctx context.Context, con *console) error {
	return c.create(ctx, con, jobs.Rule{Action: jobs.Quarantine, Drop: c.Drop}, c.Drop && !c.Yes)
}

type rerouteCmd struct {
	To    selector `placeholder:"QUEUE" help:"The queue to send them to."`
	Shell selector `placeholder:"SHELL" help:"The shell to send them to, where they keep their queue unless --to is given."`
	ruleFlags
}

func (*rerouteCmd) Help() string {
	return `Prints the rule's id. It is refused unless a live worker serves the destination.

Examples:

  heatsink jobs rule reroute --class ExportJob --to slow
  heatsink jobs rule reroute --tenant 42 --shell buffer --for 2h`
}

func (c *rerouteCmd) Run(ctx context.Context, con *console) error {
	if c.To == "" && c.Shell == "" {
		return usagef("give --to, --shell or both")
	}
	return c.create(ctx, con, jobs.Rule{Action: jobs.Reroute, ToQueue: string(c.To), Shell: string(c.Shell)}, false)
}

type postponeCmd struct {
	Store selector `required:"" placeholder:"NAME|auto" help:"The store to wait for; auto is the one that the directory gives the job's tenant."`
	ruleFlags
}

func (*postponeCmd) Help() string {
	return `Prints the rule's id. While the store is healthy the rule does nothing, so it can stay in force.

Examples:

  heatsink jobs rule postpone --queue bulk --store main
  heatsink jobs rule postpone --all --store auto`
}

func (c *postponeCmd) Run(ctx context.Context, con *console) error {
	return c.create(ctx, con, jobs.Rule{Action: jobs.Postpone, Store: string(c.Store)}, false)
}

type limitCmd struct {
	Rate        config.Rate `placeholder:"10/s" help:"How many may start, over all nodes: 10/s, 600/m or 10/h."`
	Concurrency int         `positive:"; to stop the jobs, quarantine them" placeholder:"N" help:"How many may run at once: exact with middleware, approximate without."`
	PerTenant   bool        `help:"Give each tenant the whole limit."`
	Adapt       selector    `placeholder:"STORE" help:"Find the pace that this store can bear, up to any --rate and --concurrency."`
	ruleFlags
}

func (*limitCmd) Help() string {
	return `Prints the rule's id. Jobs over the limit are parked, and others pass them.

Examples:

  heatsink jobs rule limit --tenant 42 --rate 10/s
  heatsink jobs rule limit --class ReportJob --tenant 42 --adapt main
  heatsink jobs rule limit --class ImportJob --concurrency 2 --per-tenant`
}

func (c *limitCmd) Run(ctx context.Context, con *console) error {
	if c.Concurrency == 0 && c.Rate == 0 && c.Adapt == "" {
		return usagef("give --rate, --concurrency or --adapt")
	}
	rule := jobs.Rule{
		Action: jobs.Limit, Rate: float64(c.Rate), Concurrency: c.Concurrency,
		PerTenant: c.PerTenant, Adapt: string(c.Adapt),
	}
	err := c.create(ctx, con, rule, false)
	if err == nil && rule.Concurrency > 0 {
		con.notef("Without middleware, concurrency is approximate: " +
			"a slot is freed when the workers are next heard from, " +
			"5 to 10 s after its job ends with Sidekiq, and about 2 s with Celery.")
	}
	return err
}

type ruleListCmd struct{ serverFlags }

func (*ruleListCmd) Help() string {
	return `heatsink active says who made each rule and when it ends, and heatsink undo removes one.

Examples:

  heatsink jobs rule list`
}

func (c *ruleListCmd) Run(ctx context.Context, con *console) error {
	rules, err := con.node.CountedJobRules(ctx)
	if err != nil || con.asJSON {
		return con.result(apiv1.JobRules{Rules: rules}, err)
	}
	active, err := con.node.Active(ctx)
	if err != nil {
		return err
	}
	byID := make(map[string]apiv1.ActiveJobRule, len(rules))
	for _, rule := range rules {
		byID[rule.ID] = rule
	}
	var rows [][]string
	for _, iv := range active {
		rule, isRule := byID[iv.ID]
		if !isRule {
			continue
		}
		text := human.Target(iv)
		if rule.Pace != "" {
			text += " (now " + rule.Pace + ")"
		}
		rows = append(rows, []string{iv.ID, iv.Kind, text, humanize.Comma(rule.Matched), iv.Reason})
	}
	return con.list([]string{"ID", "ACTION", "RULE", "MATCHED", "REASON"}, rows, "No job rule is in force.")
}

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
