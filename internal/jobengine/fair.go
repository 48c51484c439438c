package jobengine

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/jobs"
)

// A dealer runs the fair queues. Each keeps its own list, which then has two parts:
//
//	LPUSH ─► [ inbox | front ] ─► workers
//	             │       ▲
//	             ▼       │
//	        a lane for each tenant
//
// The dealer takes the inbox into lanes. The front is the job whose turn it is, and any that were put
// back on the right. It ends at the mark, a copy of its last job. A fetch that pops the mark deals
// the next job in the same script, from the lane with the earliest turn on a virtual clock.
//
// So the list is never empty while a lane has jobs. Pushing, blocking and the order among a worker's
// queues stay Redis's own, and workers that pop the list past this node are fed too.
//
// Under the engine's prefix, for the list KEY, there are
//
//	lane:KEY LANE   a list of jobs as they came, the oldest at the tail
//	times:KEY LANE  when each of them was enqueued, in Unix microseconds
//	turns:KEY       a sorted set of the LANEs that have jobs, by their next turns; ages:KEY, by their oldest times
//	spent:KEY       the next turns of those that have run out
//	costs:KEY       a hash of how far a job puts off its LANE's turn, if not by 1; starts:KEY counts them
//	fair:KEY        a hash of the mark, the clock and the number of jobs in lanes
//	shared          a hash of the names of all those lists, by KEY
type dealer struct {
	*Engine
	nudged, priced chan struct{}

	known   atomic.Pointer[[]string] // the lists that had lanes at the last look, or have been given some since
	weights atomic.Pointer[map[string]float64]
	taking  atomic.Int32 // fetches that are on their way to Redis
}

// What ops.tend finds that a list needs.
const (
	needsIntake = 1 + iota
	needsGivingBack
	wasFed
)

const (
	// tendEvery bounds how long a worker that pops the list itself finds it empty.
	tendEvery = 20 * time.Millisecond
	// stint is how long one list may keep the dealer from the others.
	stint = 50 * time.Millisecond
	// fewestPages lengthens a stint on a slow Redis, which would otherwise never get past its small first page.
	fewestPages = 8
)

// fairRule returns the rule that makes a list fair, or nil.
func (b *ruleBook) fairRule(list string) *jobs.Rule {
	queue, _ := SplitList(list)
	return cmp.Or(b.fair[queue], b.fair[""])
}

// busy reports whether any list may have lanes.
func (d *dealer) busy() bool { return len(d.rules.Load().fair) > 0 || len(*d.known.Load()) > 0 }

// busyWith reports whether a list may have lanes.
func (d *dealer) busyWith(list string) bool {
	return d.rules.Load().fairRule(list) != nil || d.hasLanes(list)
}

func (d *dealer) hasLanes(list string) bool { return slices.Contains(*d.known.Load(), list) }

// takeScript returns take.lua, in the form that deals if that may be needed.
func (d *dealer) takeScript() client.Script {
	if d.busy() {
		return dealingScript
	}
	return takeScript
}

// portion is how many jobs a fetch deals. Dealing several is cheaper, and delays no
// tenant's turn while other fetches are about to take them.
func (d *dealer) portion() string { return strconv.Itoa(min(1+int(d.taking.Load())/2, 8)) }

// run runs an operation of fair.lua on a list.
func (d *dealer) run(ctx context.Context, op, list string, args ...any) (resp.Raw, error) {
	return d.source.Eval(ctx, fairScript, client.Args{}.And("0", d.keys.own, op, d.toQueue(list).key).And(args...))
}

// ask is run for an operation that moves no job, and so may be given up when ctx ends.
func (d *dealer) ask(ctx context.Context, op, list string, args ...any) (resp.Raw, error) {
	return d.source.AskEval(ctx, fairScript, client.Args{}.And("0", d.keys.own, op, d.toQueue(list).key).And(args...))
}

// shared returns the lists that have lanes.
func (d *dealer) shared(ctx context.Context) ([]string, error) {
	return client.Strings(d.source.Ask(ctx, "HVALS", d.keys.own+"shared"))
}

// fairLists returns the lists that the rules make fair.
func (d *dealer) fairLists(ctx context.Context, rules *ruleBook) ([]string, error) {
	if len(rules.fair) == 0 {
		return nil, nil
	}
	lists, err := d.lists.Queues(ctx, d.source)
	for queue := range rules.fair {
		if queue != "" && !slices.Contains(lists, queue) {
			lists = append(lists, queue)
		}
	}
	return slices.DeleteFunc(lists, func(list string) bool { return rules.fairRule(list) == nil }), err
}

func (d *dealer) step(ctx context.Context) (time.Duration, error) {
	began, rules := time.Now(), d.rules.Load()
	shared, err := d.shared(ctx)
	if err != nil {
		return idle, err
	}
	d.known.Store(&shared)
	lists, err := d.fairLists(ctx, rules)
	if err != nil || len(rules.fair)+len(shared) == 0 {
		return idle, err
	}
	lists = slices.Compact(slices.Sorted(slices.Values(append(lists, shared...))))
	args := client.Args{}.And("0", d.keys.own, "tend")
	for _, list := range lists {
		args = args.And(d.toQueue(list).key, rules.fairRule(list) != nil)
	}
	needs, err := d.source.Eval(ctx, fairScript, args)
	if err != nil {
		return alert, err
	}
	// Every push nudges the dealer, and looking must stay a small part of what Redis does.
	rest := min(max(4*time.Since(began), 2*time.Millisecond), tendEvery)

	wait, at := alert, 0
	if len(shared) > 0 {
		wait = tendEvery
	}
	for answer := range needs.Values() {
		need, _ := answer.Int()
		more, failure := d.serve(ctx, lists[at], need)
		err = errors.Join(err, failure)
		at++
		if more {
			rest = 0
		}
		if more || need == wasFed {
			wait = 0
		}
	}
	_ = clock.Sleep(ctx, rest) // The loop sees that ctx has ended.
	return max(0, wait-rest), err
}

// serve works on a list for a stint at most, and reports whether there is more to do.
func (d *dealer) serve(ctx context.Context, list string, need int64) (more bool, err error) {
	switch need {
	case needsIntake:
		return d.intake(ctx, list, false)
	case needsGivingBack:
		for began := time.Now(); time.Since(began) < stint; {
			n, err := client.Int(d.run(ctx, "giveBack", list, ""))
			if n == 0 {
				return false, err
			}
		}
		return true, nil
	}
	return false, nil
}

// intake empties an inbox. Nodes need no lock for that: one that finds its jobs gone leaves the rest,
// unless it has just swept the lanes and must see the inbox swept too.
func (d *dealer) intake(ctx context.Context, list string, swept bool) (more bool, err error) {
	var last int64
	n, began, hadLanes := firstStep, time.Now(), d.hasLanes(list)
	for pages := 0; pages < fewestPages || time.Since(began) < stint; pages++ {
		inbox, err := client.List(d.ask(ctx, "inbox", list, d.keys.aside(list), n))
		if len(inbox) < 2 {
			return false, err
		}
		length, _ := strconv.Atoi(string(inbox[0]))
		payloads := inbox[1:]
		slices.Reverse(payloads)
		p, lanes, err := d.planIntake(ctx, list, payloads, swept)
		if len(lanes) == 0 {
			return false, err
		}
		trailer := make(client.Args, 0, 2*len(lanes))
		for i, name := range lanes {
			// Times that differ keep the order of arrival.
			last = max(last+1, d.arrival(list, payloads[i], length-1-i, hadLanes && length <= stepJobs).UnixMicro())
			trailer = append(trailer, []byte(name), strconv.AppendInt(nil, last, 10))
		}
		// If the rule ended before the next look, fetches would stop dealing, and pop the inbox ahead of the lanes.
		if known := *d.known.Load(); !slices.Contains(known, list) {
			d.known.Store(new(append(slices.Clip(known), list)))
		}
		moved, err := client.Int(d.run(ctx, "intake", list, list, p.args(), trailer))
		d.announce(p)
		if err != nil || moved == len(lanes) && moved < n || moved == 0 && !swept {
			return false, err
		}
		n = nextStep(payloads)
	}
	return true, nil
}

// arrival returns when a job in an inbox was enqueued. A fresh inbox is newer than the last look at it.
func (d *dealer) arrival(list string, payload []byte, position int, fresh bool) time.Time {
	at := d.watcher.stampOf(payload)
	if !fresh {
		at = d.watcher.enqueuedAt(d.toQueue(list).key, payload, position)
	}
	return cmp.Or(at, time.Now())
}

// planIntake sends each job to its lane, or where another rule says. It returns the name of each
// one's lane, or "". It stops at a job whose rule has yet to take older ones out of the lanes.
func (d *dealer) planIntake(
	ctx context.Context, list string, payloads client.Args, swept bool,
) (*plan, []string, error) {
	rules := d.rules.Load()
	fair := rules.fairRule(list)
	if fair == nil {
		return nil, nil, nil
	}
	var places []place
	if rules.Len() > 0 {
		var err error
		places, _, err = d.sweeper.sort(ctx, list, payloads)
		if err != nil {
			return nil, nil, err
		}
	}
	key := d.toQueue(list).key
	p, names := newPlan(place{key: key}), make([]string, 0, len(payloads))
	var (
		lane Lane
		to   place
	)
	for i, payload := range payloads {
		j, _ := d.lists.Parse(payload)
		if places != nil && places[i].rule != "" {
			if !swept && d.sweeper.owes(list, rules.Rule(places[i].rule)) {
				d.sweeper.request(list)
				break
			}
			d.Stats.Swept.Add(1)
			p.add(payload, "", places[i])
			names = append(names, "")
			continue
		}
		next := LaneOf(j)
		next.released = places != nil && j.Class != "" && d.judge(inList(j, list)).Rule != nil
		if next != lane || to.key == "" {
			lane = next
			to = place{name: lane.name(), rule: fair.ID}
			to.key = d.keys.lane(key, to.name)
		}
		p.add(payload, "", to)
		names = append(names, to.name)
	}
	return p, names, nil
}
