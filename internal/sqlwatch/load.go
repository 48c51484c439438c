package sqlwatch

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// A Row is the load that is put down to one Who. Its figures are mean numbers of sessions.
type Row struct {
	Who
	// Load is its sessions that run, or idle while they block others, and the sessions that wait behind those.
	// So waiting is charged to the root of its chain, and the rows add up to the store's load.
	Load float64 `json:"load"`
	// Running is its own sessions that run.
	Running float64 `json:"running,omitempty"`
	// Waiting is its own sessions that wait for a lock, whoever is charged for them.
	Waiting float64 `json:"waiting,omitempty"`
	// Blocking is the sessions that wait behind it.
	Blocking float64 `json:"blocking,omitempty"`
	// Protected is the part of Load that comes of sessions that no rule may touch, such as a backup.
	Protected float64 `json:"protected,omitempty"`
	// Waits splits Load by what the time goes on.
	Waits map[string]float64 `json:"waits,omitempty"`
	// Oldest is the greatest Age that was seen.
	Oldest time.Duration `json:"oldest,omitempty"`
}

// A Grouping keeps the parts of a Who that rows are told apart by.
type Grouping func(Who) Who

// ByAll tells everything apart.
func ByAll(w Who) Who { return w }

// ByJob groups by job. What has no job is grouped by its app.
func ByJob(w Who) Who {
	if w.Job == "" {
		return Who{App: w.App}
	}
	return Who{Job: w.Job}
}

// ByJobAndTenant is ByJob, with each tenant apart.
func ByJobAndTenant(w Who) Who {
	group := ByJob(w)
	group.Tenant = w.Tenant
	return group
}

// ByTenant groups by tenant.
func ByTenant(w Who) Who { return Who{Tenant: w.Tenant} }

// ByQuery groups by query.
func ByQuery(w Who) Who { return Who{Query: w.Query, QueryID: w.QueryID} }

// Mean returns the mean load over some seconds, heaviest first.
func Mean(seconds []Second, by Grouping) []Row {
	sum := tally{}
	for _, second := range seconds {
		for _, row := range second.Rows {
			if row.App != Others {
				row.Who = by(row.Who)
			}
			sum.add(row, 1/float64(len(seconds)))
		}
	}
	return sum.rows()
}

// Others is the App of the row that stands for all that a list has no room for.
const Others = "(others)"

// Fold returns at most n rows with the same total, given the heaviest first.
func Fold(rows []Row, n int) []Row {
	if len(rows) <= n {
		return rows
	}
	sum := tally{}.addAll(rows[:n-1], 1)
	for _, row := range rows[n-1:] {
		row.Who = Who{App: Others}
		sum.add(row, 1)
	}
	return sum.rows()
}

// Total adds up the load of rows.
func Total(rows []Row) (load float64) {
	for _, row := range rows {
		load += row.Load
	}
	return load
}

// LoadOf returns the load in samples of one host, heaviest first.
func LoadOf(samples ...Sample) []Row {
	sum := tally{}
	for _, sample := range samples {
		for _, s := range sample.Sessions {
			sum.add(rowOf(s), 1/float64(len(samples)))
		}
	}
	return sum.rows()
}

func rowOf(s Session) Row {
	row := Row{Who: s.Who, Oldest: s.Age, Blocking: float64(s.Blocks), Waits: map[string]float64{}}
	switch s.State {
	case Running:
		row.Running = 1
	case Waiting:
		row.Waiting = 1
	}
	// One that waits for an unknown session is its own root.
	if s.State == Running || s.State == Waiting && s.Root == 0 || s.Blocks > 0 {
		row.Load = 1 + row.Blocking
		row.Waits[s.Wait]++
	}
	if s.Blocks > 0 {
		row.Waits[WaitLock] += row.Blocking
	}
	if s.Protected != "" {
		row.Protected = row.Load
	}
	return row
}

// What a session's time can go on.
const (
	WaitCPU     = "cpu" // or anything else that the server does not report
	WaitIO      = "io"
	WaitLock    = "lock"
	WaitLatch   = "latch" // the server's own short locks
	WaitNetwork = "network"
	WaitSleep   = "sleep"
	WaitIdle    = "idle" // the client, while others wait for it
)

type tally map[Who]Row

func (t tally) addAll(rows []Row, weight float64) tally {
	for _, row := range rows {
		t.add(row, weight)
	}
	return t
}

func (t tally) add(row Row, weight float64) {
	if row.Load+row.Waiting == 0 {
		return
	}
	sum := t[row.Who]
	sum.Who, sum.Oldest = row.Who, max(sum.Oldest, row.Oldest)
	sum.Load += weight * row.Load
	sum.Running += weight * row.Running
	sum.Waiting += weight * row.Waiting
	sum.Blocking += weight * row.Blocking
	sum.Protected += weight * row.Protected
	if sum.Waits == nil {
		sum.Waits = map[string]float64{}
	}
	for wait, load := range row.Waits {
		sum.Waits[wait] += weight * load
	}
	t[row.Who] = sum
}

func (t tally) rows() []Row {
	return slices.SortedFunc(maps.Values(t), func(a, b Row) int {
		return cmp.Or(cmp.Compare(b.Load, a.Load), cmp.Compare(b.Waiting, a.Waiting), a.compare(b.Who))
	})
}

func (w Who) compare(other Who) int {
	return cmp.Or(cmp.Compare(w.Job, other.Job), cmp.Compare(w.Tenant, other.Tenant),
		cmp.Compare(w.App, other.App), cmp.Compare(w.QueryID, other.QueryID))
}
