// Package governor fits Go's runtime to a process that mostly passes messages on.
//
// With a core to spare, the scheduler wakes a thread for each goroutine that becomes
// ready, and that thread spins before it sleeps again. For a proxy this doubles the
// CPU of a request. So the process runs on as few cores as its load needs. Also, a
// process that has gone quiet collects no garbage for minutes, and keeps what a few
// huge replies took. So that is given back.
package governor

import (
	"context"
	"os"
	"runtime"
	"syscall"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
)

// Run governs the whole process until ctx ends. requests counts those that it has served.
// The cores are left alone if GOMAXPROCS is set.
func Run(ctx context.Context, requests func() uint64) {
	if os.Getenv("GOMAXPROCS") == "" {
		defer async.Beside(ctx, func(ctx context.Context) { fitCores(ctx, requests, cpuTime) })()
	}
	returnMemory(ctx)
}

const (
	lookEvery = 100 * time.Millisecond
	// lateAfter is above a timer's own error, and well below the 10 ms for which Go lets a goroutine run.
	lateAfter = 3 * time.Millisecond
)

func fitCores(ctx context.Context, requests func() uint64, cpuTime func() time.Duration) {
	c := cores{most: runtime.GOMAXPROCS(1), inUse: 1}
	defer runtime.SetDefaultGOMAXPROCS()
	then, usedThen, servedThen := time.Now(), cpuTime(), requests()
	for clock.Sleep(ctx, lookEvery) == nil {
		now, used, served := time.Now(), cpuTime(), requests()
		seconds := now.Sub(then).Seconds()
		c.adapt(look{
			used: (used - usedThen).Seconds() / seconds,
			work: float64(served-servedThen) / seconds,
			late: now.Sub(then) > lookEvery+lateAfter,
		})
		runtime.GOMAXPROCS(c.inUse)
		then, usedThen, servedThen = time.Now(), used, served
	}
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // It fails only for bad arguments.
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
