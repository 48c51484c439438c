package autopilot

import (
	"fmt"

	"github.com/heatsink/heatsink/internal/sqlwatch"
)

// burdens reports whether a suspect has notably more of the store than it usually does.
func (v *inside) burdens(s accused) bool {
	now, usual := v.sum(s.has)
	return v.known && (now[useLoad] >= usual[useLoad]+notable ||
		v.runningOut() && now[useConnections] >= usual[useConnections]+notable)
}

// harmsOf says how the others pay for a suspect's load, in sentences.
func (v *inside) harmsOf(s accused) (harms []string) {
	own, _ := v.sum(s.has)
	now, usual := v.othersThan(s.has)
	locked := now[useLocked]
	if root, holds := v.holder(s.party); holds {
		locked = max(locked, float64(root.Blocks)) // Its own kind may be among them.
	}
	if locked >= notable+3*usual[useLocked] {
		harms = append(harms, fmt.Sprintf("%s other sessions wait for locks.", figure(locked)))
	}
	if slowed(now, usual) {
		harms = append(harms, fmt.Sprintf("The others' queries are slow: %s run at once, against %.2f usually.",
			figure(now[useActive]), usual[useActive]))
	}
	// Jobs that wait behind a flood of others do not pay for this.
	hasWorkers := (s.isJobs() || s.behind != party{}) && own[useLoad] >= (own[useWorkers]+now[useWorkers])/4
	catchUp := now[useStarts] > 1.5*max(now[useEnqueues], usual[useEnqueues])
	if hasWorkers && backedUp(now, usual) && !catchUp {
		harms = append(harms, fmt.Sprintf("%s other jobs wait for workers.", figure(now[useQueued])))
	}
	return append(harms, v.shortage()...)
}

// harmsOfNobody is harmsOf where no one stands out. More traffic alone is no harm.
func (v *inside) harmsOfNobody() (harms []string) {
	now, usual := v.othersThan(func(sqlwatch.Who) bool { return false })
	if now[useLocked] >= notable+3*usual[useLocked] && !(v.recovering && now[useStarts] > 1.5*usual[useStarts]) {
		harms = append(harms, fmt.Sprintf("%s sessions wait for locks.", figure(now[useLocked])))
	}
	slow, _ := v.slowKinds(func(sqlwatch.Who) bool { return false }, 1)
	if slowed(now, usual) && (slow >= 2 || v.evenFor > 0 || backedUp(now, usual) && !v.recovering) {
		harms = append(harms, fmt.Sprintf("Queries are slow for all: %s run at once, against %.2f usually.",
			figure(now[useActive]), usual[useActive]))
	}
	return append(harms, v.shortage()...)
}

func (v *inside) shortage() []string {
	if !v.runningOut() {
		return nil
	}
	host := v.fullest()
	return []string{fmt.Sprintf("%s has %d of its %d connections in use.",
		host.Host, host.Connections.Used, host.Connections.Allowed)}
}

// othersThan adds up everyone else. A long statement that runs alone is a report, and no sign that the store is slow.
func (v *inside) othersThan(has func(sqlwatch.Who) bool) (now, usual usage) {
	_, usual = v.sum(func(w sqlwatch.Who) bool { return !has(w) })
	for w, u := range v.now {
		if u[useAge] >= 1 && u[useActive] < notable {
			u[useActive] = 0
		}
		if !has(w) {
			now = now.plus(u)
		}
	}
	return now, usual
}

// slowed reports whether work has far more statements running than its amount explains.
func slowed(now, usual usage) bool {
	// Samples see too little of quick statements to know their cost, so each further job is allowed this much.
	const perJob = 0.01
	more := max(0, now[useStarts]-usual[useStarts])
	expected := usual[useActive] * (1 + more/max(1, usual[useStarts]))
	return now[useActive] >= 3*expected+perJob*more+notable
}

// slowKinds counts the classes and queries that are usually quick, and have a statement of some age now.
// It also returns the greatest age among all that are usually quick.
func (v *inside) slowKinds(except func(sqlwatch.Who) bool, seconds float64) (n int, oldest float64) {
	slow := map[[2]string]bool{}
	for w, u := range v.now {
		usual := v.usual[w]
		if except(w) || u[useActive] < u[useLocked] || usual[useActive] == 0 || usual[useAge] > 0.3 {
			continue
		}
		oldest = max(oldest, u[useAge])
		if u[useAge] >= seconds {
			slow[[2]string{w.Job, w.QueryID}] = true
		}
	}
	return len(slow), oldest
}

// backedUp reports whether jobs wait for workers as they usually do not: more of them, or with fewer starting.
func backedUp(now, usual usage) bool {
	const patience = 0.25 // seconds
	some := max(2, patience*usual[useEnqueues])
	return now[useQueued] >= some+3*usual[useQueued] || now[useQueued] >= some && now[useStarts] < usual[useStarts]/2
}

// recovered reports whether everyone but a suspect gets their work done again.
func (v *inside) recovered(s accused) bool {
	now, usual := v.othersThan(s.has)
	return v.known && (!backedUp(now, usual) || now[useStarts] >= 0.9*usual[useStarts])
}

// crowds reports whether jobs start in such numbers that the others wait, whatever they ask of the store.
func (v *inside) crowds(s accused) bool {
	own, ownUsual := v.sum(s.has)
	now, usual := v.othersThan(s.has)
	return own[useStarts] > max(now[useStarts], 2*ownUsual[useStarts]) && backedUp(now, usual)
}
