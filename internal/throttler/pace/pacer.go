// Package pace decides how many checks a second one signal of a store can bear,
// and whose they are.
//
// Answering "go" until lag passes a threshold and then "stop" saws: lag is the
// age of the write being applied, so by the time it reads one second, writers
// that are eight times too fast have queued eight. A Pacer instead measures the
// rate at which admitted work comes out at the far end, and admits a little more
// or less than that to hold the signal at a target below the threshold.
//
// Its unit is the granted check. What a grant costs (a row, a batch, 100 ms of a
// client that polls on a timer) is never known, and cancels out.
//
// There is no I/O here and no clock. A Pacer is not safe for concurrent use.
package pace

import (
	"math"
	"time"
)

// Kind says how a signal responds to work.
type Kind uint8

const (
	// Load is any figure that more work pushes up, in any unit.
	Load Kind = iota
	// Lag is the age in seconds of the oldest write not yet applied.
	Lag
	// Heartbeat is Lag read from a periodic write, so it saws even when idle.
	Heartbeat
)

// Sample is the latest reading of a signal.
type Sample struct {
	At    time.Time
	Value float64
	// Failed means that the signal could not be read, and Value means nothing.
	Failed bool
}

const (
	// calmSpell is how long nobody must have been refused for pacing to end.
	calmSpell = 30.0
	// crowdSpell is how recent a check must be for its caller to count as waiting.
	crowdSpell = 2.0

	minWait, maxWait = 100 * time.Millisecond, time.Second
)

// Pacer paces the checks that are subject to one signal.
type Pacer struct {
	origin time.Time // times below are seconds since origin
	now    float64

	admitted float64 // grants ever
	asked    bool    // since the last tick
	lastAsk  float64
	lastHeld float64 // when a caller, on any node, was last refused

	onset  onset
	law    law
	shares shares
	// fleet is the sum of all nodes' reports, and counted is this node's in it.
	fleet, counted Report

	paced bool
	rate  float64 // this node's grants a second, while paced
}

// New returns a Pacer that admits everything until the signal rises with the
// admitted work. The threshold must be positive.
func New(kind Kind, threshold float64, now time.Time) *Pacer {
	return &Pacer{
		origin:  now,
		lastAsk: -crowdSpell,
		onset:   onset{kind: kind, threshold: threshold, span: timeScale(kind, threshold)},
		law:     law{kind: kind, threshold: threshold, patience: 1, last: point{at: math.Inf(-1)}},
	}
}

// Ask records that c wants to write, and returns how long it should wait; zero
// means that it may go. Call it for every write check, also when the signal is
// over its threshold, so that the Pacer knows that a crowd is gathering.
func (p *Pacer) Ask(c Caller) time.Duration {
	p.asked = true
	if !p.paced {
		return 0
	}
	seconds := p.shares.ask(c, p.now)
	if seconds == 0 {
		return 0
	}
	p.lastHeld = p.now
	return max(time.Duration(min(seconds, maxWait.Seconds())*float64(time.Second)), minWait)
}

// Admit records that c, after an Ask that returned zero, was told to go.
func (p *Pacer) Admit(c Caller) {
	p.admitted++
	if p.paced {
		p.shares.take(c)
	}
}

// Rate returns the grants a second that this node allows, and whether it is
// pacing at all.
func (p *Pacer) Rate() (rate float64, paced bool) { return p.rate, p.paced }

// Tick advances time. Call it ten or more times a second with the latest
// sample, whether or not that is new.
func (p *Pacer) Tick(now time.Time, s Sample) {
	t := now.Sub(p.origin).Seconds()
	dt := t - p.now
	if dt <= 0 {
		return
	}
	p.now = t
	if p.asked {
		p.asked, p.lastAsk = false, t
	}
	p.law.work.add(t, p.admitted)

	rose := false
	at, value := s.At.Sub(p.origin).Seconds(), max(s.Value, 0)
	switch {
	case s.Failed:
		p.law.lost = true
	case at > p.law.last.at:
		p.law.observe(at, value, 1+p.others())
		rose = p.onset.observe(at, value) && p.law.recentWork(t)
	}

	crowd := (s.Failed || value > p.law.threshold) && t-p.lastAsk < crowdSpell
	if rose || crowd || p.others() > 0 && p.fleet.anyHeld() {
		p.lastHeld = t
		if !p.paced {
			p.paced = true
			p.law.begin(p.onset.baseline())
		}
	}
	if p.paced && t-p.lastHeld > calmSpell {
		p.paced, p.rate, p.shares = false, 0, shares{}
	}
	if p.paced {
		p.shares.age(t, dt)
		mine, total := p.divide()
		p.law.estimate(t, dt, mine, t-p.lastHeld < 1)
		rate, saved := p.law.allow(mine, total)
		p.rate = rate
		p.shares.refill(mine, rate, saved, dt, t)
	}
}
