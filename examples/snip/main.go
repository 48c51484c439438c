// Snip is a link shortener that stays up when one link goes viral.
//
//	go run ./examples/snip serve    # on SQLite, at http://127.0.0.1:8080
//	go run ./examples/snip viral    # one viral link, with protection off and then on
//
// Both take -postgres and -redis. Start reading at snip.go.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
)

// config is what the flags say.
type config struct {
	data     string
	postgres []string
	redis    []string
	heatsink string

	listen string
	self   string
	peers  []string

	clicks int
}

var errUsage = errors.New("usage: snip serve|viral [flags]; add -h to list the flags")

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, os.Stdout, os.Args[1:])
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "snip:", err)
		if errors.Is(err, errUsage) {
			os.Exit(2)
		}
		os.Exit(1)
	}
}

func run(ctx context.Context, out io.Writer, args []string) error {
	if len(args) == 0 {
		return errUsage
	}
	var cfg config
	flags := flag.NewFlagSet("snip "+args[0], flag.ContinueOnError)
	flags.Func("postgres", "the `URL` of a database to use in place of SQLite; repeat for more",
		appendTo(&cfg.postgres))
	flags.Func("redis", "the `URL` of a node of the Redis tier; repeat for more", appendTo(&cfg.redis))
	flags.StringVar(&cfg.heatsink, "heatsink", "",
		"the `URL` of a Heatsink server to report to, with any token in HEATSINK_TOKEN")

	var command func(context.Context, io.Writer, config) error
	switch args[0] {
	case "serve":
		command = serve
		flags.StringVar(&cfg.data, "data", "snip-data", "the `directory` for SQLite")
		flags.StringVar(&cfg.listen, "listen", "127.0.0.1:8080", "the `address` to serve on")
		flags.StringVar(&cfg.self, "self", "", "this instance's `URL` among the peers")
		flags.Func("peer", "the `URL` of an instance, this one too; repeat for each, and set SNIP_SECRET",
			appendTo(&cfg.peers))
	case "viral":
		command = viral
		flags.IntVar(&cfg.clicks, "clicks", 10_000, "how many clicks to send each time")
	default:
		return errUsage
	}
	err := flags.Parse(args[1:])
	if errors.Is(err, flag.ErrHelp) {
		return err
	} else if err != nil || flags.NArg() > 0 {
		return errUsage
	}
	return command(ctx, out, cfg)
}

func appendTo(list *[]string) func(string) error {
	return func(value string) error {
		*list = append(*list, strings.TrimSpace(value))
		return nil
	}
}

func serve(ctx context.Context, out io.Writer, cfg config) (err error) {
	s, err := open(ctx, cfg)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close(ctx)) }()

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", cfg.listen)
	if err != nil {
		return err
	}
	server := &http.Server{Handler: s.routes(), ReadTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	fmt.Fprintf(out, "Snip is at http://%s\n", listener.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	// Requests end first, so that closing flushes every click.
	slog.Info("stopping")
	grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return server.Shutdown(grace)
}
