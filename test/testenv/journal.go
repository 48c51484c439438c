package testenv

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// A Run is one attempt at a job.
type Run struct {
	JID, Class, Tenant, Queue string
	// Label is the job's second argument.
	Label string
	// End is zero while the job runs, and for good if its worker was killed.
	Start, End time.Time
	Failed     bool
}

// Succeeded reports whether the job has run to its end.
func (r Run) Succeeded() bool { return !r.End.IsZero() && !r.Failed }

// A Journal is a file to which workers append a [Run], as a line of JSON, when a
// job starts and again when it ends. Workers may share one.
type Journal struct {
	Path string
	t    T
}

// NewJournal returns an empty journal.
func NewJournal(t T) *Journal {
	t.Helper()
	j := &Journal{filepath.Join(t.TempDir(), "journal.jsonl"), t}
	must(t, os.WriteFile(j.Path, nil, 0o600))
	return j
}

// Runs returns the runs of a tenant's jobs, or of all if tenant is empty, as they started.
func (j *Journal) Runs(tenant string) []Run {
	j.t.Helper()
	text, err := os.ReadFile(j.Path)
	must(j.t, err)
	var runs []Run
	started := map[string]int{}
	for line := range strings.Lines(string(text)) {
		if !strings.HasSuffix(line, "\n") {
			break // still being written
		}
		var r Run
		must(j.t, json.Unmarshal([]byte(line), &r))
		switch key := r.JID + r.Start.String(); {
		case tenant != "" && r.Tenant != tenant:
		case r.End.IsZero():
			started[key], runs = len(runs), append(runs, r)
		default:
			runs[started[key]] = r
		}
	}
	return runs
}

// Await waits until at least n of a tenant's jobs have succeeded, and returns those runs.
func (j *Journal) Await(tenant string, n int) (runs []Run) {
	j.t.Helper()
	Eventually(j.t, fmt.Sprintf("%d jobs of tenant %q to succeed", n, tenant), func() error {
		runs = slices.DeleteFunc(j.Runs(tenant), func(r Run) bool { return !r.Succeeded() })
		if len(runs) < n {
			return fmt.Errorf("%d have", len(runs))
		}
		return nil
	})
	return runs
}
