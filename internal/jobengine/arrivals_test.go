package jobengine

import (
	"math/rand/v2"
	"testing"
	"time"
)

func TestArrivalsKnowWhenEachJobCame(t *testing.T) {
	var (
		a    arrivals
		list []time.Time // oldest first
	)
	random, now := rand.New(rand.NewPCG(3, 4)), time.Unix(0, 0)
	for second := range 3 * maxBatches {
		now = now.Add(time.Second)
		gained := random.IntN(6)
		for range gained {
			list = append(list, now)
		}
		list = list[min(len(list), random.IntN(2)):]
		a = a.after(now, gained, len(list))
		if len(list) == 0 {
			continue
		}
		at := random.IntN(len(list))
		// Once batches have been merged, a job may seem a little older than it is.
		early := list[at].Sub(a.timeOf(a.number(len(list) - 1 - at)))
		allowed := time.Duration(second/maxBatches) * 15 * time.Second
		if early < 0 || early > allowed || len(a) > maxBatches {
			t.Fatalf("after %d s, job %d seems %v older than it is, with %d batches", second, at, early, len(a))
		}
	}
}
