// Package cli is the heatsink command line.
//
// A command is a struct of flags with a method
//
//	Run(ctx context.Context, con *console) error
//
// and, for its examples, a method Help() string. A flag that is tagged positive must be above zero if it is given. The
// tag's value is added to the refusal.
package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"reflect"
	"regexp"
	"strings"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/table"
)

const (
	exitOK      = 0
	exitFailure = 1
	exitUsage   = 2
)

type commands struct {
	Demo    demoCmd    `cmd:"" help:"Watch Heatsink contain a viral key, a flooding tenant and a runaway job. It needs no Redis."`
	Look    lookCmd    `cmd:"" help:"Look at a database for ten seconds, and say who is loading it. It needs no node."`
	Serve   serveCmd   `cmd:"" help:"Run a node: the Redis proxy, job control, the throttler, the API and the dashboard."`
	Config  configCmd  `cmd:"" help:"Work with configuration files."`
	Top     topCmd     `cmd:"" help:"Show the hottest keys, each shard's load, and what Heatsink does about them."`
	Hot     hotCmd     `cmd:"" help:"Overrule what is done about hot keys."`
	Active  activeCmd  `cmd:"" help:"List the interventions in force."`
	History historyCmd `cmd:"" help:"List who did what, when and why."`
	Undo    undoCmd    `cmd:"" help:"Remove an intervention."`
	Shard   shardCmd   `cmd:"" help:"Work with the Redis shards behind the proxy."`
	Shell   shellCmd   `cmd:"" help:"Show the shells' load, and which tenant is in which."`
	Move    moveCmd    `cmd:"" help:"Follow and abort moves of keys between shards."`

	Incidents incidentsCmd `cmd:"" help:"Show what is wrong, who is behind it, and what has been done."`
	SQL       sqlCmd       `cmd:"" name:"sql" help:"See and cancel the queries of the SQL stores."`
	Throttle  throttleCmd  `cmd:"" help:"Watch and steer the throttler."`
	Jobs      jobsCmd      `cmd:"" help:"Find a runaway background job, stop it, and replay what was held."`
	Tenant    tenantCmd    `cmd:"" help:"See and control tenants, and record where they live."`

	Table    tableCmd    `cmd:"" help:"Create, read, write and load salted tables."`
	Snapshot snapshotCmd `cmd:"" help:"Create, list, measure and delete snapshots of tables."`
	ID       idCmd       `cmd:"" name:"id" help:"Make and decode IDs that spread over regions."`
	Analyze  analyzeCmd  `cmd:"" help:"Say why a log of requests would overload one shard or region."`

	Completion completionCmd `cmd:"" help:"Print a script that completes commands in your shell."`
	Version    versionCmd    `cmd:"" help:"Print the version."`
}

const description = `Heatsink keeps one hot key, one big tenant or one runaway job from taking down a shared datastore.

Examples:

  heatsink demo
  heatsink serve --redis redis://127.0.0.1:6379
  heatsink top`

// Main runs the process's command line and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// The first signal asks for an orderly end; a second one gets the default, and kills.
	context.AfterFunc(ctx, stop)
	return run(ctx, os.Args[1:], &console{in: os.Stdin, out: os.Stdout, err: os.Stderr})
}

func run(ctx context.Context, args []string, con *console) int {
	switch {
	case len(args) == 0:
		args = []string{"--help"}
	case args[0] == "help":
		args = append(args[1:len(args):len(args)], "--help")
	case args[0] == "--version":
		args = append([]string{"version"}, args[1:]...)
	}

	helped := false
	parser := newParser(ctx, con, func(int) { helped = true })
	if args[0] == completeCommand {
		for _, offer := range completions(parser.Model.Node, args[1:]) {
			fmt.Fprintln(con.out, offer)
		}
		return exitOK
	}
	parsed, err := parser.Parse(args)
	if helped {
		return exitOK
	}
	if err != nil {
		if bad, ok := errors.AsType[*kong.ParseError](err); ok {
			parsed = bad.Context
		}
		err = usagef("%s", credentials.ReplaceAllString(err.Error(), "://xxxxx@"))
	} else {
		err = runCommand(parsed, con)
	}
	if err == nil {
		return exitOK
	}

	for line := range strings.SplitSeq(err.Error(), "\n") {
		con.notef("heatsink: %s", line)
	}
	if _, ok := errors.AsType[usageError](err); ok {
		con.notef("Run %q for usage.", helpCommand(parsed))
		return exitUsage
	}
	return exitFailure
}

// A remote command talks to a server.
type remote interface {
	client() (*heatsink.Client, error)
}

// runCommand does what the flags of many commands have in common, and then runs the one that was chosen.
func runCommand(parsed *kong.Context, con *console) error {
	for _, flag := range parsed.Flags() {
		if flag.Set && flag.Tag.Has("positive") && flag.Target.Int() <= 0 {
			return usagef("--%s must be above zero%s", flag.Name, flag.Tag.Get("positive"))
		}
		if flag.Name == "json" {
			con.asJSON = flag.Target.Bool()
		}
	}
	if cmd, ok := reflect.TypeAssert[remote](parsed.Selected().Target); ok {
		client, err := cmd.client()
		if err != nil {
			return err
		}
		con.node = client
	}
	return cmp.Or(parsed.Run(), con.failed)
}

// newParser returns a parser that calls exit once it has printed help.
func newParser(ctx context.Context, con *console, exit func(int)) *kong.Kong {
	return kong.Must(&commands{},
		kong.Name("heatsink"),
		kong.Description(description),
		kong.Writers(con.out, con.err),
		kong.Exit(exit),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true, WrapUpperBound: 100}),
		// Kong's own mappers replace the bytes that are not UTF-8, and take 010 for 8.
		kong.KindMapper(reflect.String, mapper(func(text string) (string, error) { return text, nil })),
		kong.TypeMapper(reflect.TypeFor[int](), mapper(parseDecimal)),
		kong.TypeMapper(reflect.TypeFor[int64](), mapper(parseDecimal)),
		kong.TypeMapper(reflect.TypeFor[table.Salt](), mapper(table.ParseSalt)),
		kong.BindTo(ctx, (*context.Context)(nil)),
		kong.Bind(con),
	)
}

// credentials finds the password in a URL that the parser quotes back.
var credentials = regexp.MustCompile(`://\S*@`)

func helpCommand(parsed *kong.Context) string {
	if parsed == nil || parsed.Selected() == nil {
		return "heatsink --help"
	}
	return parsed.Selected().FullPath() + " --help"
}

type usageError struct{ error }

// usagef returns an error that ends the program with the status for wrong usage.
func usagef(format string, args ...any) error {
	return usageError{fmt.Errorf(format, args...)}
}
