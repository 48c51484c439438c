package pace

import (
	"fmt"
	"math"
	"testing"

	"pgregory.net/rapid"
)

func (w *world) shareOf(app string, from float64) float64 {
	all := 0.0
	for _, times := range w.grants {
		all += countSince(times, from)
	}
	return countSince(w.grants[app], from) / all
}

func withPriority(c caller, p Priority) caller { c.Priority = p; return c }

func onNode(c caller, node int) caller { c.node = node; return c }

func TestSharesDoNotDependOnWorkers(t *testing.T) {
	// A worker that a load balancer sends to any node stops at any empty bucket.
	for _, nodes := range []int{1, 3} {
		w := newWorld(1, Lag, 1, 20, nodes)
		w.workers(8, job("many", 1, 0.02))
		w.workers(1, job("one", 1, 0.02))
		w.run(30)
		w.run(90)
		expect(t, "share of the app with one worker", w.shareOf("one", 30), 0.5-0.05*float64(nodes), 0.55)

		w.workers(8, withPriority(job("low", 1, 0.02), Low))
		w.run(150)
		expect(t, "share at low priority", w.shareOf("low", 95), 0.09, 0.15)
	}
}

func TestLowPriorityKeepsAFloor(t *testing.T) {
	w := newWorld(2, Lag, 1, 200, 1)
	for i := range 5 {
		w.workers(2, withPriority(job(fmt.Sprint("high", i), 1, 0.01), High))
	}
	w.workers(2, job("normal", 1, 0.01))
	w.workers(2, withPriority(job("low", 1, 0.01), Low))
	w.run(80)
	expect(t, "low", w.shareOf("low", 20), 0.09, 0.12)
	expect(t, "high over normal", w.shareOf("high0", 20)/w.shareOf("normal", 20), 3.5, 4.5)
}

func TestAModestAppIsNotRefusedAndWastesNothing(t *testing.T) {
	w := newWorld(3, Lag, 1, 100, 1)
	w.workers(8, job("greedy", 1, 0.01))
	w.workers(1, job("modest", 1, 0.2))
	w.run(20)
	_, used := w.measure(60)
	expect(t, "modest grants a second", countSince(w.grants["modest"], 20)/60, 4.8, 5.2)
	expect(t, "capacity used", used, 0.95, 1.01)
}

func TestManyAppsDoNotGoAtOnce(t *testing.T) {
	w := newWorld(4, Lag, 1, 20, 1)
	w.down = true
	w.run(1)
	for i := range 200 {
		w.workers(1, job(fmt.Sprint(i), 1, 0.05))
	}
	w.after(3, func() { w.down = false })
	peak, used := w.measure(200)
	expect(t, "peak", peak, 0, 1.5)
	expect(t, "capacity used", used, 0.9, 1.01)
	for app := range w.grants {
		if share := w.shareOf(app, 0) * 200; share < 0.5 || share > 1.5 {
			t.Errorf("app %s had %.2f of a fair share", app, share)
		}
	}
	expect(t, "apps served", float64(len(w.grants)), 200, 200)
}

func TestNodesTogetherAdmitOneRate(t *testing.T) {
	for _, gossip := range []bool{true, false} {
		w := newWorld(5, Lag, 1, 100, 3)
		w.gossip = gossip
		w.workers(8, job("a", 1, 0.01))
		w.settle()
		peak, used := w.measure(60)
		expect(t, "peak", peak, 0, 1.2)
		expect(t, "capacity used", used, 0.95, 1.01)

		w.gossip = !gossip
		peak, used = w.measure(30)
		expect(t, "peak after reports come or go", peak, 0, 1.2)
		expect(t, "capacity used then", used, 0.9, 1.01)
	}
}

func TestAHundredNodesAdmitOneRate(t *testing.T) {
	w := newWorld(8, Lag, 1, 1000, 100)
	w.workers(200, job("a", 1, 0.05))
	w.run(30)
	peak, used := w.measure(30)
	expect(t, "peak", peak, 0, 1.2)
	expect(t, "capacity used", used, 0.95, 1.01)
}

func TestSharesAreFairAcrossNodes(t *testing.T) {
	w := newWorld(6, Lag, 1, 60, 2)
	w.workers(8, onNode(job("a", 1, 0.02), 1))
	w.workers(2, onNode(job("b", 1, 0.02), 1))
	w.after(20, func() { w.workers(1, onNode(job("c", 1, 0.02), 2)) })
	w.run(20)
	peak, _ := w.measure(70)
	expect(t, "peak", peak, 0, 1.2)
	expect(t, "share of the app alone on its node", w.shareOf("c", 30), 0.28, 0.38)
}

func TestRateFollowsCallersToAnotherNode(t *testing.T) {
	w := newWorld(7, Lag, 1, 200, 2)
	first := onNode(job("a", 1, 0.005), 1)
	first.until = 30
	w.workers(8, first)
	w.run(30)
	w.workers(8, onNode(job("a", 1, 0.005), 2))
	peak, used := w.measure(20)
	expect(t, "peak", peak, 0, 2)
	expect(t, "capacity used", used, 0.85, 1.01)
}

func TestAllotIsMaxMinFair(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		supply := rapid.Float64Range(0, 100).Draw(t, "supply")
		got := make([]float64, rapid.IntRange(0, 8).Draw(t, "claims"))
		claims := make([]claim, len(got))
		for i := range claims {
			claims[i] = claim{rapid.Float64Range(0.1, 16).Draw(t, "weight"), rapid.Float64Range(0, 50).Draw(t, "want"), &got[i]}
		}
		const epsilon = 1e-6
		spare := allot(supply, claims)
		sum := spare
		for _, a := range claims {
			sum += *a.got
			if *a.got > a.want {
				t.Fatalf("got %v, wanted only %v", *a.got, a.want)
			}
			for _, b := range claims {
				if *a.got < a.want-epsilon && (spare > epsilon || *a.got/a.weight < *b.got/b.weight-epsilon) {
					t.Fatalf("a claim is short while another has more for its weight, or %v is spare", spare)
				}
			}
		}
		if math.Abs(sum-supply) > epsilon {
			t.Fatalf("handed out %v of %v", sum, supply)
		}
	})
}

func TestSeriesStaysBoundedAndReachesBack(t *testing.T) {
	var s series
	for i := range 20 * maxPoints {
		s.add(float64(i), 3*float64(i))
	}
	expect(t, "points", float64(len(s)), 1, maxPoints)
	expect(t, "old value", s.at(100.5), 301.49, 301.51)
}
