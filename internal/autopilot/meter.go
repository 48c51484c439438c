package autopilot

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
	"time"
	"unique"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/jobs"
)

// A Meter counts a node's jobs by class and tenant over the last second, in
// fixed memory. It is safe for concurrent use.
type Meter struct {
	// A key is a class and a tenant, and its shard the class, so that each class's total
	// is exact among any number of tenants. Reads are starts, and writes enqueues.
	tracker *heat.Tracker
	buffers sync.Pool
}

// NewMeter returns a meter that has counted nothing.
func NewMeter() *Meter {
	tracker, _ := heat.New(heat.Options{Threshold: math.MaxInt32}) // these options are valid
	return &Meter{tracker: tracker, buffers: sync.Pool{New: func() any { return new([]byte) }}}
}

// clip bounds a name. One that it cuts is still too long for a remedy to use.
func clip(name string) string { return name[:min(len(name), maxName+1)] }

// Observe counts a job that was enqueued or started.
func (m *Meter) Observe(j jobs.Job, started bool) {
	buffer := m.buffers.Get().(*[]byte)
	defer m.buffers.Put(buffer)
	*buffer = append(append(append((*buffer)[:0], clip(j.Class)...), 0), clip(j.Tenant)...)
	// The tracker keeps the class, which must not hold on to the payload.
	access := heat.Access{Key: *buffer, Shard: unique.Make(clip(j.Class)).Value(), Writes: 1}
	if started {
		access.Reads, access.Writes = 1, 0
	}
	batch := m.tracker.Begin(time.Now())
	batch.Record(access)
	batch.End()
}

// SumJobs adds up several nodes' counts. It tells the busiest tenants apart, and leaves the rest to their classes.
func SumJobs(nodes [][]Jobs) []Jobs {
	rows := MergeJobs(nodes...)
	slices.SortStableFunc(rows, func(a, b Jobs) int { return cmp.Compare(b.Enqueued+b.Started, a.Enqueued+a.Started) })
	for i := maxListed; i < len(rows); i++ {
		rows[i].Tenant = ""
	}
	return MergeJobs(rows)
}

// MergeJobs adds up the rows of each class and tenant. It leaves out what is no more than an error of rounding.
func MergeJobs(lists ...[]Jobs) []Jobs {
	sums := map[subject]Jobs{}
	for _, j := range slices.Concat(lists...) {
		// Names cross to other nodes as JSON, which would do this to only some of them.
		s := subject{strings.ToValidUTF8(clip(j.Class), "\uFFFD"), strings.ToValidUTF8(clip(j.Tenant), "\uFFFD")}
		sum := sums[s]
		sums[s] = Jobs{
			Class: s.class, Tenant: s.tenant, Waiting: sum.Waiting + j.Waiting,
			Enqueued: sum.Enqueued + j.Enqueued, Started: sum.Started + j.Started, Running: sum.Running + j.Running,
		}
	}
	rows := slices.SortedFunc(maps.Values(sums), func(a, b Jobs) int {
		return cmp.Or(cmp.Compare(a.Class, b.Class), cmp.Compare(a.Tenant, b.Tenant))
	})
	return slices.DeleteFunc(rows, func(j Jobs) bool { return j.Enqueued+j.Started+j.Running+j.Waiting < 0.01 })
}

// Read returns the counts of the last second.
func (m *Meter) Read() []Jobs {
	var rows []Jobs
	summary := m.tracker.Summary(time.Now())
	for _, class := range summary.Shards {
		rows = append(rows, Jobs{Class: class.Name, Started: class.Reads, Enqueued: class.Writes})
	}
	for _, k := range summary.Keys[:min(len(summary.Keys), maxListed)] {
		if tenant := strings.TrimPrefix(k.Key, k.Shard+"\x00"); tenant != "" {
			rows = append(rows, Jobs{Class: k.Shard, Tenant: tenant, Started: k.Reads, Enqueued: k.Writes})
			rows = append(rows, Jobs{Class: k.Shard, Started: -k.Reads, Enqueued: -k.Writes})
		}
	}
	return MergeJobs(rows)
}
