package jobengine

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
)

// SetWeights gives tenants larger or smaller shares of fair queues than the usual 1.
// Leave the map unchanged from then on.
func (e *Engine) SetWeights(byTenant map[string]float64) {
	e.dealer.weights.Store(&byTenant)
	clock.Nudge(e.dealer.priced)
}

// lengths learns how long each lane's jobs take. Workers never say that, but their heartbeats show
// what runs, and the time that a lane keeps them busy over its starts is its jobs' length. It does no I/O.
type lengths struct {
	lanes  map[Lane]usage
	window float64 // the seconds that the last sighting stood for
}

// A usage is sums that fade with time.
type usage struct{ seconds, starts float64 }

const (
	lengthHalfLife = 20 * time.Second
	// lengthRange bounds how far a lane's jobs count as longer or shorter than the mean.
	lengthRange = 1000
)

// learn takes the jobs that started in a window, and those that were running at its end.
func (l *lengths) learn(window time.Duration, starts, running map[Lane]float64) {
	fade := math.Exp2(-float64(window) / float64(lengthHalfLife))
	lanes := map[Lane]usage{}
	for lane, u := range l.lanes {
		if u.starts+u.seconds > 0.1 {
			lanes[lane] = usage{fade * u.seconds, fade * u.starts}
		}
	}
	l.lanes, l.window = lanes, window.Seconds()
	for lane, n := range starts {
		lanes[lane] = usage{lanes[lane].seconds, lanes[lane].starts + n}
	}
	for lane, n := range running {
		lanes[lane] = usage{lanes[lane].seconds + n*l.window, lanes[lane].starts}
	}
}

// relative returns the length of each lane's jobs over the mean, except where that is about 1.
func (l *lengths) relative() map[Lane]float64 {
	var all usage
	for _, u := range l.lanes {
		all = usage{all.seconds + u.seconds, all.starts + u.starts}
	}
	ratios := map[Lane]float64{}
	if all.seconds == 0 || all.starts == 0 {
		return ratios
	}
	mean := all.seconds / all.starts
	for lane, u := range l.lanes {
		// Each lane is taken to have been seen once with jobs of the mean length, so that chance moves it little.
		ratio := (u.seconds + l.window) / (u.starts*mean + l.window)
		if math.Abs(ratio-1) > 0.05 {
			ratios[lane] = min(max(ratio, 1.0/lengthRange), lengthRange)
		}
	}
	return ratios
}

// A pricer tells Redis what each lane's jobs cost: their length over their tenant's weight. One node
// at a time does it.
type pricer struct {
	*dealer
	lock    *lock
	opened  time.Time           // when the window began
	lengths map[string]*lengths // by queue, since workers do not say which priority a job had
}

// A window ends once every worker has sent a heartbeat in it, within these bounds.
const (
	shortestWindow = 3 * time.Second
	longestWindow  = 15 * time.Second
)

func (p *pricer) step(ctx context.Context) (time.Duration, error) {
	lists, err := p.fairLists(ctx, p.rules.Load())
	if len(lists) == 0 {
		return idle, err
	}
	if ok, err := p.lock.hold(ctx); !ok {
		return idle, err
	}
	maps.DeleteFunc(p.lengths, func(queue string, _ *lengths) bool { return p.rules.Load().fairRule(queue) == nil })
	if len(*p.known.Load()) > 0 {
		err = p.observe(ctx)
	}
	for _, list := range lists {
		_, failure := p.run(ctx, "price", list, p.costs(list))
		err = errors.Join(err, failure)
	}
	return idle, err
}

// costs returns lanes' names, each followed by its cost.
func (p *pricer) costs(list string) (args client.Args) {
	costs := map[Lane]float64{}
	queue, _ := SplitList(list)
	if l := p.lengths[queue]; l != nil {
		costs = l.relative()
	}
	for tenant, weight := range *p.weights.Load() {
		lane := Lane{Tenant: tenant}
		costs[lane] = cmp.Or(costs[lane], 1) / weight
	}
	for lane, cost := range costs {
		args = args.And(lane.name(), cost)
		lane.released = true
		args = args.And(lane.name(), cost)
	}
	return args
}

// observe ends the window if that is due, and learns from it.
func (p *pricer) observe(ctx context.Context) error {
	window := time.Since(p.opened)
	if window < shortestWindow {
		return nil
	}
	workers, err := p.lists.Workers(ctx, p.source)
	behind := slices.ContainsFunc(workers, func(w Worker) bool { return !w.Beat.IsZero() && w.Beat.Before(p.opened) })
	if err != nil || len(workers) == 0 || behind && window < longestWindow {
		return err
	}
	running, err := p.lists.Running(ctx, p.source, workers)
	if err != nil {
		return err
	}
	p.opened = time.Now()
	starts, err := p.starts(ctx)
	if err != nil || window > 2*longestWindow {
		return err
	}
	for queue, started := range starts {
		busy := map[Lane]float64{}
		for _, l := range running {
			if l.State == Running && l.Job.Queue == queue {
				busy[LaneOf(l.Job)]++
			}
		}
		if p.lengths[queue] == nil {
			p.lengths[queue] = new(lengths)
		}
		p.lengths[queue].learn(window, started, busy)
	}
	return nil
}

// starts counts each lane's since the last call, by queue. It leaves out a list that has been without
// lanes meanwhile, since some of its jobs went uncounted.
func (p *pricer) starts(ctx context.Context) (map[string]map[Lane]float64, error) {
	starts := map[string]map[Lane]float64{}
	for _, list := range *p.known.Load() {
		dealt, err := client.Hash(p.run(ctx, "starts", list))
		if err != nil {
			return nil, err
		}
		if _, throughout := dealt[""]; !throughout {
			continue
		}
		queue, _ := SplitList(list)
		if starts[queue] == nil {
			starts[queue] = map[Lane]float64{}
		}
		for name, count := range dealt {
			if lane, ok := parseLane(name); ok {
				n, _ := strconv.Atoi(count)
				lane.released = false
				starts[queue][lane] += float64(n)
			}
		}
	}
	return starts, nil
}
