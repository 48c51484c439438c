package governor

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
)

const (
	// trimEvery lets two collections, which a pooled buffer needs, pass well within half a minute.
	trimEvery = 5 * time.Second
	// worthTrimming is the least memory that is worth a collection.
	worthTrimming = 64 << 20
	// restFactor keeps collections of a large heap to a hundredth of the time.
	restFactor = 100
)

func returnMemory(ctx context.Context) {
	for pause := trimEvery; clock.Sleep(ctx, pause) == nil; {
		pause = trimEvery
		if spareBytes() < worthTrimming {
			continue
		}
		began := time.Now()
		runtime.GC()
		// On a crowded machine the time says little, so the rest is bounded too.
		pause = min(max(pause, restFactor*time.Since(began)), 2*trimEvery)
		debug.FreeOSMemory()
	}
}

// spareBytes is the most that could be given back: the heap that is free, or that
// has no pointers, as buffers have none.
func spareBytes() int64 {
	samples := []metrics.Sample{
		{Name: "/memory/classes/heap/free:bytes"},
		{Name: "/memory/classes/heap/objects:bytes"},
		{Name: "/gc/scan/heap:bytes"},
	}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64()+samples[1].Value.Uint64()) - int64(samples[2].Value.Uint64())
}
