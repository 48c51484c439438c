package governor

import (
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestTheProcessTakesCoresAndGivesThemBack(t *testing.T) {
	if runtime.GOMAXPROCS(0) < 2 {
		t.Skip("it needs two cores")
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	// The real CPU time would depend on what else the machine runs.
	var used, perLook atomic.Int64
	cpuTime := func() time.Duration { return time.Duration(used.Add(perLook.Load())) }
	running.Go(func() { fitCores(t.Context(), func() uint64 { return 0 }, cpuTime) })
	await := func(what string, one bool) {
		testenv.Eventually(t, what, func() error {
			if n := runtime.GOMAXPROCS(0); (n == 1) != one {
				return fmt.Errorf("it has %d", n)
			}
			return nil
		})
	}
	await("one core at rest", true)
	perLook.Store(int64(2 * lookEvery))
	await("more cores during a computation", false)
	perLook.Store(0)
	await("one core after it", true)
}
