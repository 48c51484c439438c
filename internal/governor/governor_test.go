package governor

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestTheProcessTakesCoresAndGivesThemBack(t *testing.T) {
	if runtime.GOMAXPROCS(0) < 2 {
		t.Skip("it needs two cores")
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { fitCores(t.Context(), func() uint64 { return 0 }) })
	await := func(what string, one bool) {
		testenv.Eventually(t, what, func() error {
			if n := runtime.GOMAXPROCS(0); (n == 1) != one {
				return fmt.Errorf("it has %d", n)
			}
			return nil
		})
	}
	await("one core at rest", true)
	computing, stop := context.WithCancel(t.Context())
	running.Go(func() {
		for n := 0; computing.Err() == nil; {
			n++
		}
	})
	await("more cores during a computation", false)
	stop()
	await("one core after it", true)
}
