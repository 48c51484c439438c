package table_test

import (
	"bytes"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

// The command line's own tests run this transcript on Pebble. It runs on HBase
// here, where the server is already started.
func TestCommandsOnHBase(t *testing.T) {
	t.Parallel()
	url := sharedHBase(t).URL
	program := testenv.BuildHeatsink(t)
	testscript.Run(t, testscript.Params{
		Dir: "../internal/cli/testdata/engine",
		Setup: func(env *testscript.Env) error {
			env.Setenv("DB", url)
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"heatsink": func(ts *testscript.TestScript, wantFailure bool, args []string) {
				if err := ts.Exec(program, args...); (err != nil) != wantFailure {
					ts.Fatalf("got %v; failure wanted: %v", err, wantFailure)
				}
			},
		},
	})
}

func TestNightlyExampleOnHBase(t *testing.T) {
	t.Parallel()
	test := exec.CommandContext(t.Context(), "go", "test", "-count=1", "-vet=off", "-v", "../examples/nightly")
	test.Env = append(test.Environ(), "NIGHTLY_TEST_DB="+sharedHBase(t).URL)
	if out, err := test.CombinedOutput(); err != nil || !bytes.Contains(out, []byte("--- PASS: TestNightly")) {
		t.Fatalf("%v\n%s", err, out)
	}
	e := onHBase(t)
	_, err := e.db.Salt(t.Context(), "totals")
	e.ok(err) // so it ran here, and not on Pebble
}

func TestCommandsReadATableThatWasNeverAdopted(t *testing.T) {
	t.Parallel()
	e, name, program := onHBase(t), newName(), testenv.BuildHeatsink(t)
	e.admin.Create(name, "f")
	e.stamped(name, "\x00k", "f", "v", time.Now(), hfile.Put, []byte("1"))
	snapshot := e.snapshot(name).Info().Name
	for _, c := range [][2]string{
		{"get T k", "give --salt"},
		{"get T k --salt hash:1", "k  v=1\n"},
		{"scan T --salt none", `\x00k  v=1`},
		{"scan T --salt hash:1 --snapshot " + snapshot, "k  v=1\n"},
		{"heat T --salt hash:1", "Skew 1.00"},
		{"heat T", "READS includes the check"},
		{"salt T T-new --salt mod:2 --from-salt hash:1", "Copied 1 row"},
		{"get T-new k", "k  v=1\n"},
		{"put T k v=2", "adopt it first"},
	} {
		args := strings.Fields("table " + strings.ReplaceAll(c[0], "T", name) + " --db " + sharedHBase(t).URL)
		out, _ := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
		if !strings.Contains(string(out), c[1]) {
			t.Errorf("%s: want %q in: %s", c[0], c[1], out)
		}
	}
}
