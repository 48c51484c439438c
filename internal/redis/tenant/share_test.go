package tenant

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

func TestSharesAddUpToTheCap(t *testing.T) {
	random, c := rand.New(rand.NewPCG(1, 2)), Cap{ID: "c", Rate: 1000}
	for range 2000 {
		nodes := make([]Uses, 1+random.IntN(8))
		for i := range nodes {
			nodes[i] = []Uses{nil, {"c": {}}, {"c": {Asked: 1200 * random.Float64() * random.Float64()}},
				{"c": {Asked: 50, Refused: 1}}}[random.IntN(4)]
		}
		sum := 0.0
		for i, own := range nodes {
			got := Divide([]Cap{c}, nodes).share(c, own)
			sum += got
			if got <= 0 || got < min(own["c"].Asked, c.Rate/float64(len(nodes)))-1e-6 {
				t.Fatalf("node %d of %v gets %v", i, nodes, got)
			}
		}
		if math.Abs(sum-c.Rate) > 1e-6 {
			t.Fatalf("the shares of %v add up to %v", nodes, sum)
		}
	}
	busy := Uses{"c": {Delayed: 1}}
	if got := Divide([]Cap{c}, []Uses{busy, {"c": {}}}).share(c, busy); got != 950 {
		t.Errorf("the only busy node of two gets %v", got)
	}
}

func TestABucketKeepsItsRateUnderAFlood(t *testing.T) {
	const patience, seconds = 100 * time.Millisecond, 60
	random, start := rand.New(rand.NewPCG(3, 4)), time.Unix(0, 0)
	for _, rate := range []float64{0.5, 10, 5000} {
		for _, most := range []int{1, 40} {
			b, admitted := newBucket(Cap{}, start, rate), 0.0
			for at := time.Duration(0); at < seconds*time.Second; at += time.Duration(random.Int64N(2e5)) {
				cost := 1 + random.IntN(most)
				if wait, ok := b.take(start.Add(at), cost, patience); wait > patience {
					t.Fatalf("a request waits for %v", wait)
				} else if ok {
					admitted += float64(cost)
				}
			}
			if admitted < rate*seconds || admitted > rate*(seconds+1.1)+float64(most)+1 {
				t.Errorf("at %v a second, costs up to %d: admitted %v", rate, most, admitted)
			}
		}
	}
}
