package cost

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// A link shows how long a call took at most, but not whether it ran for that long or waited behind another. Redis
// knows how long each command ran in all, but not for which key. So a command's time is handed out to its shapes, the
// best evidence first, and when it is used up the calls that are left only waited:
//
//  1. The slow log has the call.
//  2. The call is large, or goes through every key.
//  3. The shape is late every time. One that only waits is sometimes lucky.
//  4. The call was late by about as much as the command's other calls take.

// apportion sets what Redis spent on each shape of one command. The stat is nil if Redis has not told it.
func apportion(shapes []*shape, stat *Stat) {
	left, unexplained := command.Forever, int64(0)
	if stat != nil {
		left, unexplained = stat.Time, stat.Calls
	}
	for _, sh := range shapes {
		left -= sh.spent
		unexplained -= int64(sh.logged)
	}
	// grant gives each shape what it claims for the calls that are not in the slow log, as far as the time lasts.
	open := slices.Clone(shapes)
	grant := func(slack time.Duration, claim func(*shape) time.Duration) {
		var claimed float64
		for _, sh := range open {
			claimed += float64(claim(sh)) * float64(sh.sent-sh.logged)
		}
		part := min(1, float64(max(left+slack, 0))/max(claimed, 1))
		open = slices.DeleteFunc(open, func(sh *shape) bool {
			each, calls := claim(sh), sh.sent-sh.logged
			if each == 0 {
				return false
			}
			granted := time.Duration(part * float64(each) * float64(calls))
			sh.spent += granted
			left -= granted
			unexplained -= int64(calls)
			return true
		})
	}

	var slack time.Duration
	if stat != nil {
		slack = stat.Mean() // A call may fall into one second here and into another for Redis.
	}
	grant(slack, func(sh *shape) time.Duration {
		switch {
		case sh.sent == 0:
			return 0
		case sh.cmd.Reach == command.Keyspace:
			return sh.took / time.Duration(sh.sent)
		case sh.proven && sh.sized > 0:
			return max(sh.sized/time.Duration(sh.sent), sh.least)
		}
		return sh.sized / time.Duration(sh.sent)
	})
	grant(0, func(sh *shape) time.Duration {
		if !sh.proven {
			return 0
		}
		return sh.least
	})
	if stat == nil {
		return
	}
	typical := left / time.Duration(max(unexplained, 1))
	grant(0, func(sh *shape) time.Duration {
		if sh.sent == 0 || typical < sh.least/maxOversize {
			return 0
		}
		return min(sh.least, typical)
	})
}

// matchSlowlog credits shapes with their entries, given oldest first. It returns the ID of the last that had a shape.
func matchSlowlog(shapes map[uint64]*shape, entries []SlowEntry, commands *command.Table) (last int64, found bool) {
	type call struct{ command, key string }
	start := func(key string) string { return key[:min(len(key), SlowArgLimit)] }
	alike := map[call][]*shape{}
	for _, sh := range shapes {
		id := call{command: sh.cmd.Name}
		if len(sh.keys) > 0 {
			id.key = start(sh.keys[0])
		}
		alike[id] = append(alike[id], sh)
	}
	for _, e := range entries {
		cmd := commands.Lookup(e.Args)
		id := call{command: cmd.Name}
		if keys := cmd.AppendKeys(nil, e.Args); len(keys) > 0 && len(keys) <= maxKeys {
			id.key = start(string(e.Args[keys[0]]))
		}
		var best *shape
		for _, sh := range alike[id] {
			fits := sh.logged < sh.sent && sh.most >= e.Took/2
			if fits && (best == nil || sh.sized+sh.least > best.sized+best.least) {
				best = sh
			}
		}
		if best != nil {
			best.logged++
			best.spent += e.Took
			best.longest = max(best.longest, e.Took)
			last, found = e.ID, true
		}
	}
	return last, found
}

// A lead is what is remembered of a shape that is costly, or may be.
type lead struct {
	each     time.Duration
	lateRun  int // calls in a row that were late
	weight   time.Duration
	lastSeen time.Time
	// timed means that it is watched. The others are costly by their size, which gets them noted anyway.
	timed bool
}

const (
	// proofRun is how many late calls in a row prove a shape slow.
	proofRun = 3
	// leadLife spans the pauses of a command that comes every few seconds.
	leadLife = 10 * time.Second
	maxLeads = 64
	// leadWeight is the time in a second from which a shape is watched.
	leadWeight = 5 * time.Millisecond
)

// estimate sets what Redis spent on each shape, and returns the leads to follow next. Stats is nil if unknown.
func estimate(shapes map[uint64]*shape, stats Stats, leads map[uint64]lead, now time.Time) map[uint64]lead {
	families := map[string][]*shape{}
	for hash, sh := range shapes {
		late := sh.sent > 0 && sh.least >= lateAfter && sh.cmd.Reach != command.Fixed
		sh.proven = sh.watched && late && leads[hash].lateRun+sh.sent >= proofRun
		name := Family(sh.cmd.Name)
		families[name] = append(families[name], sh)
	}
	for name, family := range families {
		if stats == nil {
			apportion(family, nil)
		} else {
			apportion(family, new(stats[name]))
		}
	}

	next := map[uint64]lead{}
	for hash, l := range leads {
		if shapes[hash] == nil && now.Sub(l.lastSeen) < leadLife {
			next[hash] = l
		}
	}
	for hash, sh := range shapes {
		l := leads[hash]
		l.lastSeen = now
		if sh.sent > 0 {
			l.each, l.lateRun = sh.each(), l.lateRun+sh.sent
			if sh.least < lateAfter {
				l.lateRun = 0
			}
		}
		l.weight = l.each * time.Duration(sh.sent+sh.saved)
		suspected := sh.least * time.Duration(sh.sent)
		possible := stats == nil || stats[Family(sh.cmd.Name)].Time >= suspected/2
		l.timed = l.each >= lateAfter
		if possible && sh.least >= lateAfter && (sh.notes > 1 || sh.sent == 1 && sh.least >= slowCall) {
			l.weight, l.timed = max(l.weight, suspected), true
		}
		if l.weight >= leadWeight {
			next[hash] = l
		}
	}
	keepHeaviest(next)
	return next
}

func keepHeaviest(leads map[uint64]lead) {
	if len(leads) <= maxLeads {
		return
	}
	var weights []time.Duration
	for _, l := range leads {
		weights = append(weights, l.weight)
	}
	slices.Sort(weights)
	tooLight := weights[len(weights)-1-maxLeads]
	maps.DeleteFunc(leads, func(_ uint64, l lead) bool { return l.weight <= tooLight })
}
