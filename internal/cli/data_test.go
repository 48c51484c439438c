package cli

import (
	"bytes"
	"context"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/heatsink/heatsink/table"
)

func TestDataScripts(t *testing.T) { testscript.Run(t, scriptParams("testdata/data")) }

// Package table runs the same transcript on HBase.
func TestTableCommandsOnPebble(t *testing.T) {
	params := scriptParams("testdata/engine")
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		env.Setenv("DB", filepath.Join(env.WorkDir, "db"))
		return setup(env)
	}
	testscript.Run(t, params)
}

// runData runs a command in this process, and returns its status and all that it printed.
func runData(ctx context.Context, in io.Reader, args ...string) (int, string) {
	var out bytes.Buffer
	status := run(ctx, args, &console{in: in, out: &out, err: &out})
	return status, out.String()
}

// interruptedPipe gives text, and then stays open and silent while the user presses Ctrl-C.
func interruptedPipe(t *testing.T, text string) (context.Context, io.Reader) {
	t.Helper()
	ctx, interrupt := context.WithCancel(t.Context())
	return ctx, io.MultiReader(strings.NewReader(text), readerFunc(func([]byte) (int, error) {
		interrupt()
		<-t.Context().Done()
		return 0, io.EOF
	}))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

func TestAnInterruptedLoadCanBeRunAgain(t *testing.T) {
	t.Setenv("HEATSINK_DB", t.TempDir())
	// Long enough that rows are being sorted when the signal comes.
	rows := "id,v\n" + strings.Repeat("1,"+strings.Repeat("x", 4000)+"\n", 300) + "2,y\n"
	ctx, pipe := interruptedPipe(t, rows)
	for _, c := range []struct {
		ctx          context.Context
		in           io.Reader
		command, out string
		status       int
	}{
		{t.Context(), nil, "table create t --salt hash:4", "Created", 0},
		{ctx, pipe, "table load t - --key id", "nothing was loaded", 1},
		{t.Context(), nil, "table get t 1", "not found", 1},
		{t.Context(), strings.NewReader(rows), "table load t - --key id", "Loaded 2 rows", 0},
	} {
		if status, out := runData(c.ctx, c.in, strings.Fields(c.command)...); status != c.status || !strings.Contains(out, c.out) {
			t.Fatalf("%s: status %d: %s", c.command, status, out)
		}
	}
}

func TestInterruptEndsALiveCaptureWithItsReport(t *testing.T) {
	ctx, pipe := interruptedPipe(t, strings.Repeat(`1.5 [0 lua] "GET" "a"`+"\n", 50))
	if status, out := runData(ctx, pipe, "analyze", "-"); status != 0 || !strings.Contains(out, "50 requests") {
		t.Errorf("status %d: %s", status, out)
	}
}

func TestLoadProgress(t *testing.T) {
	file := &input{size: 1000}
	file.read.Store(250)
	for _, c := range []struct {
		terminal bool
		in       *input
		stats    table.LoadStats
		lasts    time.Duration
		want     string
	}{
		{true, file, table.LoadStats{Read: 4096}, redrawEvery / 2, ""},
		{true, file, table.LoadStats{Read: 4096}, redrawEvery, "\r\x1b[KReading  [######------------------]  25%  4,096 rows\r\x1b[K"},
		{true, &input{}, table.LoadStats{Read: 1}, redrawEvery, "\r\x1b[KReading  1 row\r\x1b[K"},
		{false, file, table.LoadStats{Read: 10, Written: 5}, logEvery, "Writing   50%  5 rows\n"},
		{false, file, table.LoadStats{Read: 10, Written: 10, Loaded: 9}, logEvery, "Loading   90%  9 rows\n"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var shown bytes.Buffer
			stop := showProgress(&shown, c.terminal, func() step { return loadStep(c.in, c.stats) })
			time.Sleep(c.lasts + time.Millisecond)
			stop()
			if shown.String() != c.want {
				t.Errorf("got %q, want %q", &shown, c.want)
			}
		})
	}
}
