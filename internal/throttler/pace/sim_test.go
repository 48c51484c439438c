package pace

import (
	"container/heap"
	"flag"
	"math"
	"math/rand/v2"
	"time"
)

var stream = flag.Uint64("stream", 1, "another number gives every simulation other dice")

// world simulates callers, nodes and a store in virtual seconds.
type world struct {
	rand   *rand.Rand
	now    float64
	events events

	kind      Kind
	threshold float64
	// signal is what a probe would read now, and delay how late it arrives.
	signal func() float64
	delay  float64
	down   bool // probes fail
	onOff  bool // answer as Freno does
	gossip bool
	nodes  []*node

	// The replica applies one write at a time; a write of size 1 takes 1/capacity.
	capacity float64
	queue    []write
	applied  float64

	trace   []point // the true signal
	grants  map[string][]float64
	refused []float64
}

type node struct {
	pacer  *Pacer
	sample Sample
	posted Report
}

type write struct{ at, size float64 }

type event struct {
	at float64
	do func()
}

type events []event

func (e events) Len() int           { return len(e) }
func (e events) Less(i, j int) bool { return e[i].at < e[j].at }
func (e events) Swap(i, j int)      { e[i], e[j] = e[j], e[i] }
func (e *events) Push(x any)        { *e = append(*e, x.(event)) }
func (e *events) Pop() any {
	last := (*e)[len(*e)-1]
	*e = (*e)[:len(*e)-1]
	return last
}

func clock(seconds float64) time.Time {
	return time.Unix(1e9, 0).Add(time.Duration(seconds * float64(time.Second)))
}

func newWorld(seed uint64, kind Kind, threshold, capacity float64, nodes int) *world {
	w := &world{
		rand: rand.New(rand.NewPCG(seed, *stream)), kind: kind, threshold: threshold, capacity: capacity,
		gossip: true, grants: make(map[string][]float64),
	}
	w.signal = w.probedLag
	for range nodes {
		w.addNode()
	}
	w.every(0.01, w.apply)
	if nodes > 1 {
		w.every(1, w.collect)
	}
	w.every(0.05, func() { w.trace = append(w.trace, point{w.now, w.signal()}) })
	return w
}

func (w *world) addNode() {
	n := &node{pacer: New(w.kind, w.threshold, clock(0)), sample: Sample{At: clock(0)}}
	w.nodes = append(w.nodes, n)
	w.every(0.1, func() {
		value, failed := w.signal(), w.down
		w.after(w.delay, func() { n.sample = Sample{At: clock(w.now), Value: value, Failed: failed} })
	})
	w.every(0.05, func() { n.pacer.Tick(clock(w.now), n.sample) })
	w.every(1, func() { n.posted, _ = n.pacer.Report() })
}

// collect does as the node that adds up the fleet's reports.
func (w *world) collect() {
	var sum Report
	for _, n := range w.nodes {
		sum = sum.Plus(n.posted)
	}
	for _, n := range w.nodes {
		sum, own := sum, n.posted
		if !w.gossip {
			sum, own = Report{}, Report{}
		}
		w.after(0.1, func() { n.pacer.SetFleet(sum, own) })
	}
}

func (w *world) after(d float64, do func()) { heap.Push(&w.events, event{w.now + d, do}) }

func (w *world) every(period float64, do func()) {
	var again func()
	again = func() { do(); w.after(period, again) }
	w.after(w.rand.Float64()*period, again)
}

func (w *world) run(until float64) {
	for w.events[0].at <= until {
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.do()
	}
	w.now = until
}

func (w *world) apply() {
	for budget := w.capacity * 0.01; budget > 0 && len(w.queue) > 0; {
		part := min(budget, w.queue[0].size)
		w.queue[0].size -= part
		w.applied += part
		budget -= part
		if w.queue[0].size == 0 {
			w.queue = w.queue[1:]
		}
	}
}

// probedLag is the age of the oldest write not applied, as seen by a probe that
// notes the primary's position ten times a second.
func (w *world) probedLag() float64 {
	if len(w.queue) == 0 {
		return 0
	}
	return max(w.now-math.Ceil(w.queue[0].at*10)/10, 0)
}

func (w *world) check(c caller) bool {
	n := w.nodes[w.rand.IntN(len(w.nodes))]
	if c.node > 0 {
		n = w.nodes[c.node-1]
	}
	ok := (w.onOff || n.pacer.Ask(c.Caller) == 0) && !n.sample.Failed && n.sample.Value <= w.threshold
	if !ok {
		w.refused = append(w.refused, w.now)
		return false
	}
	if !w.onOff {
		n.pacer.Admit(c.Caller)
	}
	w.grants[c.App] = append(w.grants[c.App], w.now)
	return true
}

type caller struct {
	Caller
	node  int     // counted from 1; 0 is any, as behind a load balancer
	size  float64 // of a batch, give or take half
	takes float64 // seconds for the primary to commit a batch
	retry float64
	until float64 // 0 is for ever
}

func (w *world) commit(c caller) {
	w.queue = append(w.queue, write{w.now, c.size * (0.5 + w.rand.Float64())})
}

// workers check before each batch and sleep when refused, like freno-client.
func (w *world) workers(n int, c caller) {
	for range n {
		var loop func()
		loop = func() {
			switch {
			case c.until > 0 && w.now > c.until:
			case w.check(c):
				w.after(c.takes*(0.9+w.rand.Float64()/5), func() { w.commit(c); loop() })
			default:
				w.after(c.retry, loop)
			}
		}
		w.after(w.rand.Float64()*c.takes, loop)
	}
}

// pollers check on a timer and write flat out between checks, like gh-ost.
func (w *world) pollers(n int, c caller) {
	for range n {
		allowed := false
		w.every(0.1, func() { allowed = w.check(c) })
		w.every(c.takes, func() {
			if allowed {
				w.commit(c)
			}
		})
	}
}

// signalSince returns the peak and the mean of the signal from a time until now.
func (w *world) signalSince(from float64) (peak, mean float64) {
	n := 0.0
	for _, p := range w.trace {
		if p.at >= from {
			peak, mean, n = max(peak, p.value), mean+p.value, n+1
		}
	}
	return peak, mean / n
}

func countSince(times []float64, from float64) float64 {
	n := 0.0
	for i := len(times) - 1; i >= 0 && times[i] >= from; i-- {
		n++
	}
	return n
}

// measure runs for a while, and returns the peak of the signal and the share of
// the replica's capacity that was used in that time.
func (w *world) measure(seconds float64) (peak, used float64) {
	from, applied := w.now, w.applied
	w.run(from + seconds)
	peak, _ = w.signalSince(from)
	return peak, (w.applied - applied) / seconds / w.capacity
}

// settle runs until the flood that came before pacing began has been applied.
func (w *world) settle() {
	w.run(w.now + 10*timeScale(w.kind, w.threshold))
	for w.signal() > w.threshold {
		w.run(w.now + 1)
	}
	w.run(w.now + 3)
}
