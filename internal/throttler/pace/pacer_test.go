package pace

import (
	"fmt"
	"math"
	"testing"
)

func job(app string, size, takes float64) caller {
	return caller{Caller: Caller{App: app}, size: size, takes: takes, retry: 0.5}
}

func expect(t *testing.T, what string, got, low, high float64) {
	t.Helper()
	t.Logf("%s: %.2f", what, got)
	if !(got >= low && got <= high) {
		t.Errorf("%s = %.2f, want %v to %v", what, got, low, high)
	}
}

func TestOnOffSawsWherePacingDoesNot(t *testing.T) {
	for _, capacity := range []float64{20, 200} {
		run := func(onOff bool) (peak, used float64) {
			w := newWorld(1, Lag, 1, capacity, 1)
			w.onOff = onOff
			w.workers(8, job("a", 1, 1/capacity))
			w.run(10)
			return w.measure(50)
		}
		sawPeak, sawUsed := run(true)
		peak, used := run(false)
		expect(t, "on/off peak", sawPeak, 6, 11)
		expect(t, "paced peak", peak, 0.4, 1.2)
		expect(t, "work against on/off", used/sawUsed, 0.95, 1.2)
	}
}

func TestHoldsLagAcrossStores(t *testing.T) {
	stores := []struct{ threshold, capacity, batch float64 }{
		{0.5, 20, 1}, {0.5, 200, 4}, {1, 20, 1}, {1, 20, 2}, {1, 200, 1}, {1, 200, 20}, {1, 2000, 1}, {10, 2, 1}, {10, 200, 4},
	}
	// A late signal costs some of both aims.
	delays := []struct{ share, peak, used float64 }{{0, 1.5, 0.85}, {0.2, 3, 0.75}}
	for _, s := range stores {
		for _, workers := range []float64{1, 8, 200} {
			for _, delay := range delays {
				t.Run(fmt.Sprintf("%+v/workers=%v/delay=%v", s, workers, delay.share), func(t *testing.T) {
					w := newWorld(2, Lag, s.threshold, s.capacity, 1)
					w.delay = delay.share * s.threshold
					overload := max(4, math.Sqrt(workers))
					c := job("a", s.batch, min(workers*s.batch/s.capacity/overload, s.threshold/10))
					c.retry = min(c.retry, s.threshold/2)
					w.workers(int(workers), c)
					w.settle()
					peak, used := w.measure(max(40, 20*s.threshold))
					expect(t, "peak over threshold", peak/s.threshold, 0, delay.peak)
					expect(t, "capacity used", used, delay.used, 1.01)
				})
			}
		}
	}
}

func TestDoesNotStarveAClientThatSleepsLong(t *testing.T) {
	w := newWorld(13, Lag, 1, 200, 1)
	c := job("a", 1, 0.0005)
	c.retry = 5
	w.workers(1, c)
	w.run(60)
	peak, used := w.measure(100)
	expect(t, "peak", peak, 0, 1.5)
	expect(t, "seconds of work each time it wakes", used*c.retry, 0.5, 1.5)
}

func TestPacesClientsThatPollOnATimer(t *testing.T) {
	for _, pollers := range []int{1, 4} {
		w := newWorld(3, Lag, 1, 100, 1)
		w.pollers(pollers, job("gh-ost", 3, 0.01))
		w.settle()
		peak, used := w.measure(60)
		expect(t, "peak", peak, 0, 1.5)
		expect(t, "capacity used", used, 0.9, 1.01)
	}
}

func TestGrantsOneAtATimeWhenOneIsTooMuch(t *testing.T) {
	w := newWorld(14, Lag, 1, 100, 1)
	w.pollers(1, job("gh-ost", 20, 0.01)) // two seconds of work between checks
	w.settle()
	peak, used := w.measure(100)
	expect(t, "peak", peak, 1.5, 4.5)
	expect(t, "capacity used", used, 0.5, 1.01)
}

func TestPacesOnAHeartbeat(t *testing.T) {
	for _, tc := range []struct{ period, threshold float64 }{{0.1, 1}, {1, 3}} {
		w := newWorld(4, Heartbeat, tc.threshold, 50, 1)
		w.signal = func() float64 {
			appliedTo := w.now
			if len(w.queue) > 0 {
				appliedTo = w.queue[0].at
			}
			return w.now - math.Floor(appliedTo/tc.period)*tc.period
		}
		w.run(3)
		w.workers(8, job("a", 1, 0.02))
		w.settle()
		peak, used := w.measure(60)
		expect(t, "peak over threshold", peak/tc.threshold, 0, 1.3)
		expect(t, "capacity used", used, 0.75, 1.01)
	}
}

func TestFollowsAChangeOfCapacity(t *testing.T) {
	w := newWorld(5, Lag, 1, 200, 1)
	w.workers(8, job("a", 1, 0.005))
	w.settle()
	for _, capacity := range []float64{20, 400, 200} {
		w.capacity = capacity
		w.run(w.now + 25)
		peak, used := w.measure(20)
		expect(t, "peak", peak, 0, 1.3)
		expect(t, "capacity used", used, 0.9, 1.01)
	}
}

func TestSharesAReplicaWithWritersThatNeverCheck(t *testing.T) {
	w := newWorld(6, Lag, 1, 100, 1)
	w.every(1.0/70, func() { w.commit(caller{size: 1}) })
	w.workers(8, job("a", 1, 0.02))
	w.run(30)
	peak, used := w.measure(60)
	expect(t, "peak", peak, 0, 1.2)
	expect(t, "capacity used", used, 0.95, 1.01)
}

func TestNeverSlowsASteadyStore(t *testing.T) {
	signals := map[string]func(w *world) float64{
		"zero":             func(*world) float64 { return 0 },
		"just under":       func(*world) float64 { return 0.95 },
		"at the threshold": func(*world) float64 { return 1 },
		"noisy":            func(w *world) float64 { return 0.6 + 0.3*w.rand.Float64() },
		"saw":              func(w *world) float64 { return 0.9 * math.Mod(w.now, 1) },
	}
	for name, signal := range signals {
		for _, kind := range []Kind{Load, Lag, Heartbeat} {
			if name == "saw" && kind == Lag {
				continue // true lag that climbs for a second is not steady
			}
			t.Run(fmt.Sprint(name, "/", kind), func(t *testing.T) {
				w := newWorld(7, kind, 1, 1e6, 1)
				w.signal = func() float64 { return signal(w) }
				w.nodes[0].sample.Value = w.signal()
				w.workers(5, job("a", 1, 0.05))
				w.after(20, func() { w.workers(50, job("b", 1, 0.05)) })
				w.run(60)
				expect(t, "refusals", float64(len(w.refused)), 0, 0)
			})
		}
	}
}

func TestLetsGoOfASignalThatWorkDoesNotMove(t *testing.T) {
	for _, kind := range []Kind{Load, Lag} {
		w := newWorld(8, kind, 1, 1e6, 1)
		value := 0.0
		w.signal = func() float64 { return value }
		w.workers(8, job("a", 1, 0.05))
		w.after(5, func() { value = 3 })
		w.after(8, func() { value = 0.9 })
		w.run(90)
		expect(t, "refusals after 25 s", countSince(w.refused, 25), 0, 0)
		if _, paced := w.nodes[0].pacer.Rate(); paced {
			t.Error("still pacing")
		}
	}
}

func TestRampsUpAfterAnOutage(t *testing.T) {
	outages := map[string]func(w *world, on bool){
		"probes fail": func(w *world, on bool) { w.down = on },
		"lag is high": func(w *world, on bool) {
			w.signal = w.probedLag
			if on {
				w.signal = func() float64 { return 30 + w.now }
			}
		},
	}
	for name, outage := range outages {
		for _, capacity := range []float64{20, 200, 2000} {
			for _, nodes := range []int{1, 3} {
				t.Run(fmt.Sprint(name, "/", capacity, "/", nodes), func(t *testing.T) {
					w := newWorld(9, Lag, 1, capacity, nodes)
					outage(w, true)
					w.run(1)
					w.workers(200, job("a", 1, 0.05))
					w.run(20)
					outage(w, false)
					w.run(20.01)
					peak, _ := w.measure(20)
					expect(t, "peak during the ramp", peak, 0, 1.1)
					_, used := w.measure(10)
					expect(t, "capacity used after it", used, 0.95, 1.01)
				})
			}
		}
	}
}

// Load here is the work of the last moments, as running threads or CPU are, and
// it reaches the pacer at once or as late as a Prometheus scrape.
func TestHoldsLoadUnderItsThreshold(t *testing.T) {
	for _, tc := range []struct{ window, delay, settle float64 }{{0.3, 0, 30}, {2, 1, 60}, {10, 10, 400}} {
		t.Run(fmt.Sprint(tc.window, "/", tc.delay), func(t *testing.T) {
			const bearable = 100.0
			w := newWorld(10, Load, 50, 1e6, 1)
			w.delay = tc.delay
			w.signal = func() float64 { return 10 + 40*countSince(w.grants["a"], w.now-tc.window)/tc.window/bearable }
			w.run(3)
			c := job("a", 1, 0.1)
			c.retry = 0.13
			w.workers(50, c)
			w.run(tc.settle)
			peak, _ := w.measure(100)
			expect(t, "peak", peak, 0, 60)
			expect(t, "share of what it could bear", countSince(w.grants["a"], tc.settle)/100/bearable, 0.55, 1)
		})
	}
}

func TestHoldsABacklogOfUnknownUnit(t *testing.T) {
	for _, seconds := range []float64{1, 10} {
		w := newWorld(11, Load, 100*seconds, 100, 1)
		w.signal = func() float64 { return float64(len(w.queue)) }
		w.run(3)
		w.workers(8, job("a", 1, 0.01))
		w.run(120)
		peak, used := w.measure(100)
		expect(t, "peak over threshold", peak/w.threshold, 0, 1.2)
		expect(t, "capacity used", used, 0.9, 1.01)
	}
}
