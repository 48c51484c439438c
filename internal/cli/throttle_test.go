package cli

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestThrottleScripts(t *testing.T) {
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1})
	params := scriptParams("testdata/throttle")
	setup := params.Setup
	params.Setup = func(env *testscript.Env) error {
		port := testenv.Port(t)
		env.Vars = append(env.Vars, "REPLICA="+db.Replicas[0].Addr, "DEAD="+testenv.Addr(t),
			fmt.Sprint("PORT=", port), fmt.Sprint("HEATSINK_SERVER=http://127.0.0.1:", port))
		return setup(env)
	}
	// "expand FILE" fills in variables, and "until TEXT ARG..." runs heatsink until it prints TEXT.
	params.Cmds["expand"] = func(ts *testscript.TestScript, _ bool, args []string) {
		text := ts.ReadFile(args[0])
		for _, name := range []string{"PORT", "REPLICA", "DEAD"} {
			text = strings.ReplaceAll(text, "@"+name+"@", ts.Getenv(name))
		}
		_, err := fmt.Fprint(ts.Stdout(), text)
		ts.Check(err)
	}
	params.Cmds["until"] = func(ts *testscript.TestScript, _ bool, args []string) {
		testenv.Eventually(t, args[0], func() error {
			out, err := exec.Command("heatsink", append(args[1:], "--server", ts.Getenv("HEATSINK_SERVER"))...).Output()
			if !strings.Contains(string(out), args[0]) {
				return fmt.Errorf("%s%w", out, err)
			}
			return nil
		})
	}
	testscript.Run(t, params)
}

func TestLagSparkline(t *testing.T) {
	var history []*float64
	for _, v := range []float64{0, -1, 0.1, 0.5, 0.99, 0, 1, 7} {
		history = append(history, &v)
	}
	if got := lagSparkline(apiv1.Signal{Threshold: 1, History: append(history, nil)}); got != "▁▄▇█?" {
		t.Error(got)
	}
}
