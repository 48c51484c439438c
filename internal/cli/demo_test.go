package cli

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/cli/demo"
	"github.com/heatsink/heatsink/test/testenv"
)

// The demo runs as the real program: the race detector would leave its shards too slow to flood.
func TestDemo(t *testing.T) {
	t.Parallel()
	http := testenv.Addr(t)
	cmd := exec.CommandContext(t.Context(), testenv.BuildHeatsink(t), "demo", "--for", "2m", "--json", "--listen", testenv.Addr(t), "--http", http)
	var out, notes strings.Builder
	cmd.Stdout = &out
	stderr, err := cmd.StderrPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	for lines := bufio.NewScanner(stderr); lines.Scan(); {
		if notes.WriteString(lines.Text() + "\n"); strings.Contains(lines.Text(), "Ctrl-C ends it") {
			_ = cmd.Process.Signal(os.Interrupt) // Wait tells if it had gone
		}
	}
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %s", err, &notes)
	}
	defer t.Log(&notes, &out)
	for _, want := range []string{"The dashboard is at http://" + http, "Simulated: ", "redis-cli -h 127.0.0.1 -p"} {
		if !strings.Contains(notes.String(), want) {
			t.Errorf("the notes lack %q", want)
		}
	}

	var r demo.Result
	if err := json.Unmarshal([]byte(out.String()), &r); err != nil {
		t.Fatal(err)
	}
	if r.ClicksSent == 0 || r.ClicksStored != r.ClicksSent || r.JobsWaiting == 0 || r.JobsRun+r.JobsWaiting != r.JobsEnqueued {
		t.Error("clicks or jobs are not all accounted for")
	}
	reaching := 0.0
	for _, rate := range r.Protected.Shards {
		reaching += rate
	}
	if reaching >= r.Protected.Requests {
		t.Errorf("with protection, %.0f of %.0f requests a second reach the shards", reaching, r.Protected.Requests)
	}
	contained := map[string]string{}
	for _, in := range r.Incidents {
		if in.State == apiv1.IncidentContained && in.Action.InForce() && in.Action.Actor == apiv1.AutopilotActor {
			contained[in.Kind] = in.Culprit.Text
		}
	}
	if contained[apiv1.IncidentFlood] != "tenant acme" || contained[apiv1.IncidentStore] != "ExportJob jobs of tenant globex" {
		t.Errorf("autopilot contained %q", contained)
	}
}
