package cli

import (
	"context"
	"strconv"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

type sqlCmd struct {
	Top  sqlTopCmd `cmd:"" help:"Show who is loading and blocking the SQL stores."`
	Rule struct {
		Cancel sqlCancelCmd `cmd:"" help:"Cancel statements past an age, and end idle transactions that block others."`
	} `cmd:"" help:"Create query rules."`
}

type sqlTopCmd struct {
	Store selector `placeholder:"NAME" help:"Only this store."`
	By    string   `enum:"job,tenant,query," default:"" placeholder:"job|tenant|query" help:"Add up the load by this alone."`
	serverFlags
}

func (*sqlTopCmd) Help() string {
	return `Load is the mean number of sessions that run, wait or block others, over the last five seconds.
A session that waits for a lock is charged to whoever is at the root of its chain.

Examples:

  heatsink sql top
  heatsink sql top --store main --by tenant`
}

func (c *sqlTopCmd) Run(ctx context.Context, con *console) error {
	top, err := con.node.SQLTop(ctx, string(c.Store), c.By)
	return show(con, top, err, printSQLTop)
}

type sqlCancelCmd struct {
	Store  selector      `required:"" placeholder:"NAME" help:"The store."`
	Job    selector      `placeholder:"CLASS" help:"Only this job's statements, or those of jobs that match a pattern such as 'Report*'."`
	Tenant selector      `placeholder:"TENANT" help:"Only this tenant's."`
	Query  selector      `placeholder:"ID" help:"Only this query, by the ID that sql top shows."`
	After  time.Duration `default:"5s" placeholder:"DURATION" help:"How long a statement may run, or a blocking transaction idle; default ${default}."`
	Idle   bool          `help:"Only end idle transactions that block others, and cancel no statement."`
	Loops  bool          `help:"Also cancel a job that has run one quick statement after another for that long."`
	All    bool          `help:"Confirm a rule that matches every statement."`
	DryRun bool          `help:"Show what the rule would stop now, and change nothing."`
	interventionFlags
}

func (*sqlCancelCmd) Help() string {
	return `Prints the rule's id. It never touches replication, backups, maintenance or a large write.
A job system retries a job whose statement is cancelled, so limit the job as well.

Examples:

  heatsink sql rule cancel --store main --job ReportJob --tenant 42 --dry-run
  heatsink sql rule cancel --store main --query 5d41402a --after 2s --for 10m
  heatsink sql rule cancel --store main --idle --after 30s`
}

func (c *sqlCancelCmd) Run(ctx context.Context, con *console) error {
	rule := heatsink.CancelRule{
		Store: string(c.Store), Job: string(c.Job), Tenant: string(c.Tenant), Query: string(c.Query),
		Idle: c.Idle, Loops: c.Loops, All: c.All || c.DryRun, AfterSeconds: c.After.Seconds(),
	}
	req := rule.Request()
	req.Params["after"] = c.After.String() // zero is a mistake here, not the default
	if _, err := sqlwatch.ParseRule(req.Params); err != nil {
		return usageError{err}
	}
	if !c.DryRun {
		return c.intervene(ctx, con, req.Kind, req.Target, req.Params)
	}
	trial, err := con.node.TryCancelRule(ctx, rule)
	return show(con, trial, err, printTrial)
}

func printTrial(con *console, trial apiv1.SQLTrial) {
	con.notes("! %s", trial.Warnings)
	var rows [][]string
	var stopped int64
	for _, s := range trial.Sessions {
		outcome := "cancel"
		switch {
		case s.Spared != "":
			outcome = "leave: " + s.Spared
		case s.State == string(sqlwatch.IdleInTransaction):
			outcome = "end"
		}
		if s.Spared == "" {
			stopped++
		}
		rows = append(rows, []string{
			s.Host, strconv.FormatInt(s.Session, 10), human.SQLWho(s.SQLWho), human.SQLState(s), outcome,
			human.Brief(s.Query),
		})
	}
	if len(rows) > 0 {
		con.table([]string{"HOST", "SESSION", "WHO", "STATE", "WOULD", "QUERY"}, rows)
	}
	con.linef("The rule matches %s now, and would stop %d. Nothing was changed.",
		human.Plural(int64(len(rows)), "session"), stopped)
}
