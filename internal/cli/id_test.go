package cli

import (
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/spreadid"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAccountsWithOneMachineIDAtOnce(t *testing.T) {
	t.Parallel()
	const each = 100_000
	shared, outputs := t.TempDir(), make([]string, 3)
	var accounts sync.WaitGroup
	for i := range outputs {
		args := []string{"id", "new", "-n", strconv.Itoa(each), "--machine", "7", "--state", t.TempDir(), "--shared", shared}
		accounts.Go(func() { _, outputs[i] = runData(t.Context(), nil, args...) })
	}
	accounts.Wait()
	ids := strings.Fields(strings.Join(outputs, ""))
	slices.Sort(ids)
	if got := len(slices.Compact(ids)); got != len(outputs)*each {
		t.Errorf("%d distinct IDs, want %d", got, len(outputs)*each)
	}
}

func TestMachineIDsLeasedFromAServer(t *testing.T) {
	program, err := exec.LookPath("heatsink")
	if err != nil {
		t.Fatal(err)
	}
	node := testenv.StartNode(t, program, nil)
	client, err := heatsink.NewClient(node.URL, heatsink.Options{})
	if err != nil {
		t.Fatal(err)
	}
	wantMachine := func(want int, flags ...string) {
		t.Helper()
		status, out := runData(t.Context(), nil, append([]string{"id", "new", "--server", node.URL}, flags...)...)
		id, err := spreadid.Parse(strings.TrimSpace(out))
		if got := spreadid.DefaultLayout().Decode(id).Machine; status != 0 || err != nil || got != want {
			t.Fatalf("status %d, machine %d, want %d: %s", status, got, want, out)
		}
	}
	wantFailure := func(want string, flags ...string) {
		t.Helper()
		status, out := runData(t.Context(), nil, append([]string{"id", "new", "--server", node.URL}, flags...)...)
		if status != 1 || !strings.Contains(out, want) {
			t.Errorf("status %d, want a failure with %q: %s", status, want, out)
		}
	}

	service, err := spreadid.New(t.Context(), client.MachineIDs(""), spreadid.Options{})
	if err != nil {
		t.Fatal(err)
	}
	wantMachine(1)
	wantMachine(1)
	wantMachine(0, "--pool", "other")
	wantFailure(`all 1 in pool "default" are leased`, "--layout", "machine=0,meta=10")
	wantFailure("1 to 64 letters", "--pool", "a/b")

	node.Kill()
	if _, err := service.Next(t.Context()); err != nil {
		t.Errorf("a running generator stopped with the server: %v", err)
	}
	wantFailure("cannot reach")

	node.Restart()
	wantMachine(1)
	if err := service.Close(); err != nil {
		t.Fatal(err)
	}
	wantMachine(0)
}
