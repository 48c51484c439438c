package jobengine

import (
	"sync"

	"github.com/heatsink/heatsink/jobs"
)

// A worker takes a job that is not due at once, however many it has, and later runs them all
// before it takes another. So a fair rule parks a bunch of them until they are due, and they take
// their turns then. The first few pass, so that an odd countdown costs no bin and is not late.
const (
	// bunchSize is how many of a lane's jobs that are due in one second a node lets pass.
	bunchSize = 10
	// maxBunches bounds the counts. Forgetting them only lets a few more jobs pass.
	maxBunches = 16_384
)

// bunches counts jobs by their queue, their lane and when they are due.
type bunches struct {
	mu     sync.Mutex
	counts map[jobs.Job]int
}

// add counts a job, and reports whether it is one too many.
func (b *bunches) add(j jobs.Job) bool {
	lane := LaneOf(j)
	kind := detach(jobs.Job{Queue: j.Queue, Class: lane.Class, Tenant: lane.Tenant})
	kind.Due = j.Due
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.counts == nil || len(b.counts) >= maxBunches {
		b.counts = map[jobs.Job]int{}
	}
	b.counts[kind]++
	return b.counts[kind] > bunchSize
}

// judgeNew is judge for a job that is being enqueued.
func (e *Engine) judgeNew(j jobs.Job) jobs.Verdict {
	v := e.judge(j)
	if v.Rule != nil || !early(j) {
		return v
	}
	if fair := e.rules.Load().fairRule(j.Queue); fair != nil && e.bunches.add(j) {
		v.Rule = fair
	}
	return v
}
