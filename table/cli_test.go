package table_test

import (
	"bytes"
	"os/exec"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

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
