package throttler

import (
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const (
	// MaxApps is how many apps one store tells apart. Those that come later share
	// the name otherApps, and one share of the rate, until there is room.
	MaxApps   = 1000
	otherApps = "(others)"
	// maxCallers bounds the pairs of app and address that a store remembers.
	maxCallers = 4096
	maxAddress = 100

	// An app has stopped waiting, or checking, after this long without doing so.
	waitingGap, activeGap = 3 * time.Second, 10 * time.Second
)

// app is one app's checks on one store.
type app struct {
	name   string
	counts [outcomes]uint64
	seenAt time.Time

	refusal                 Verdict
	waitingSince, refusedAt time.Time

	admitted, refused float64          // checks a second
	counted           [outcomes]uint64 // counts, when those were last worked out
}

func (a *app) record(now time.Time, v Verdict) {
	a.counts[v.Outcome]++
	if v.Outcome == OK {
		return
	}
	if now.Sub(a.refusedAt) > waitingGap {
		a.waitingSince = now
	}
	a.refusal, a.refusedAt = v, now
}

// Caller is an app at an address.
type Caller struct{ App, From string }

// apps is the bounded record of who checks a store.
type apps struct {
	byName  map[string]*app
	callers map[Caller]*time.Time
	ticked  time.Time
}

func (as *apps) find(now time.Time, name, from string) *app {
	a := as.byName[name]
	if a == nil && len(as.byName) >= MaxApps {
		name, a = otherApps, as.byName[otherApps]
	}
	if a == nil {
		a = &app{name: strings.Clone(name)} // not the whole request that it is part of
		as.byName[a.name] = a
	}
	a.seenAt = now

	from = from[:min(len(from), maxAddress)]
	if at := as.callers[Caller{a.name, from}]; at != nil {
		*at = now
	} else if len(as.callers) < maxCallers {
		as.callers[Caller{a.name, strings.Clone(from)}] = new(now)
	}
	return a
}

// tick updates the rates once a second, and forgets who has long been silent:
// after a day, or sooner when room is needed.
func (as *apps) tick(now time.Time) {
	elapsed := now.Sub(as.ticked).Seconds()
	if elapsed < 1 {
		return
	}
	as.ticked = now
	patience := func(full bool) time.Duration {
		if full {
			return activeGap
		}
		return 24 * time.Hour
	}
	forCallers, forApps := patience(len(as.callers) >= maxCallers), patience(len(as.byName) >= MaxApps)
	maps.DeleteFunc(as.callers, func(_ Caller, at *time.Time) bool { return now.Sub(*at) > forCallers })
	maps.DeleteFunc(as.byName, func(_ string, a *app) bool { return now.Sub(a.seenAt) > forApps })

	weight := -math.Expm1(-elapsed / 2)
	for _, a := range as.byName {
		var refused uint64
		for o := Paced; o < outcomes; o++ {
			refused += a.counts[o] - a.counted[o]
		}
		a.admitted += (float64(a.counts[OK]-a.counted[OK])/elapsed - a.admitted) * weight
		a.refused += (float64(refused)/elapsed - a.refused) * weight
		a.counted = a.counts
	}
}

// active returns the apps that have checked lately.
func (as *apps) active(now time.Time) []apiv1.App {
	var list []apiv1.App
	for _, a := range as.byName {
		if now.Sub(a.seenAt) > activeGap {
			continue
		}
		entry := apiv1.App{Name: a.name, Admitted: a.admitted, Refused: a.refused}
		if now.Sub(a.refusedAt) <= waitingGap {
			entry.WaitingSeconds, entry.Reason = now.Sub(a.waitingSince).Seconds(), a.refusal.Reason()
		}
		list = append(list, entry)
	}
	return list
}

// mergeApps adds up the entries that several nodes have for one app.
func mergeApps(list []apiv1.App) []apiv1.App {
	slices.SortStableFunc(list, func(a, b apiv1.App) int { return strings.Compare(a.Name, b.Name) })
	merged := []apiv1.App{}
	for _, a := range list {
		n := len(merged)
		if n == 0 || merged[n-1].Name != a.Name {
			merged = append(merged, a)
			continue
		}
		sum := &merged[n-1]
		sum.Admitted, sum.Refused = max(sum.Admitted+a.Admitted, 0), max(sum.Refused+a.Refused, 0)
		if a.WaitingSeconds > sum.WaitingSeconds {
			sum.WaitingSeconds, sum.Reason = a.WaitingSeconds, a.Reason
		}
	}
	return merged
}
