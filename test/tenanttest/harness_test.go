package tenanttest

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/cli"
	"github.com/heatsink/heatsink/test/testenv"
)

type settings = testenv.Settings

// quickExit spares each command the second that the race detector waits.
const quickExit = "GORACE=atexit_sleep_ms=0"

// TestMain puts this test binary on PATH as two programs.
func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"heatsink": func() { os.Exit(cli.Main()) }, "ledger-app": ledgerAppMain})
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func program(t *testing.T, name string) string {
	path, err := exec.LookPath(name)
	must(t, err)
	return path
}

func clientOf(t *testing.T, url string) *heatsink.Client {
	client, err := heatsink.NewClient(url, heatsink.Options{})
	must(t, err)
	return client
}

// A command is a run of the heatsink program.
type command struct {
	*exec.Cmd
	t      *testing.T
	output bytes.Buffer
}

func start(t *testing.T, server string, args ...string) *command {
	c := &command{Cmd: exec.CommandContext(t.Context(), "heatsink", args...), t: t}
	c.Env, c.Dir = append(os.Environ(), quickExit, "HEATSINK_SERVER="+server), t.TempDir()
	c.Stdout, c.Stderr = &c.output, &c.output
	must(t, c.Start())
	return c
}

// ends waits until the command and all that it started have gone, and checks its status and output.
func (c *command) ends(status int, parts ...string) string {
	c.t.Helper()
	_ = c.Wait() // the status tells
	if got := c.ProcessState.ExitCode(); got != status {
		c.t.Fatalf("%q: exit status %d, want %d\n%s", c.Args, got, status, &c.output)
	}
	must(c.t, lacks(c.output.String(), parts...))
	return c.output.String()
}

// run runs a command line that has no quotes.
func run(t *testing.T, n *testenv.Node, line string, status int, parts ...string) string {
	t.Helper()
	return start(t, n.URL, strings.Fields(line)...).ends(status, parts...)
}

// lacks names the first part that text does not hold. Any run of white space counts as one space.
func lacks(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			return fmt.Errorf("%q is missing from:\n%s", part, text)
		}
	}
	return nil
}

func until(t *testing.T, what string, holds func() bool) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		if !holds() {
			return errors.New("not yet")
		}
		return nil
	})
}
