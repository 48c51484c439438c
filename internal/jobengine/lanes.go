package jobengine

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/jobs"
)

// A Lane is the jobs that share turns in a fair queue: a tenant's, or with no tenant a class's.
type Lane struct {
	Tenant, Class string
	// released jobs have been let out by a limit. Behind their tenant's others, their passes would run out.
	released bool
}

// LaneOf returns a job's lane.
func LaneOf(j jobs.Job) Lane {
	if j.Tenant != "" {
		return Lane{Tenant: j.Tenant}
	}
	return Lane{Class: j.Class}
}

func (l Lane) name() string {
	if l.released {
		return joinName(l.Tenant, l.Class, "released")
	}
	return joinName(l.Tenant, l.Class)
}

func parseLane(name string) (Lane, bool) {
	f := splitName(name)
	if len(f) < 2 {
		return Lane{}, false
	}
	return Lane{f[0], f[1], len(f) > 2}, true
}

func (k keys) lane(listKey, name string) string { return k.own + "lane:" + listKey + " " + name }

// A laneStock is a lane as it is in Redis.
type laneStock struct {
	name, key string
	count     int
	oldest    time.Time
}

// lanes returns the lanes of a list that have jobs, the longest first.
func (d *dealer) lanes(ctx context.Context, list string) (all []laneStock, err error) {
	seen, listKey := map[string]bool{}, d.toQueue(list).key
	ask := func(cursor string) (resp.Raw, error) { return d.ask(ctx, "lanes", list, cursor) }
	err = client.Scan(ask, func(page client.Args) error {
		for f := range slices.Chunk(page, 3) {
			name := string(f[0])
			micros, _ := strconv.ParseFloat(string(f[1]), 64)
			count, _ := strconv.Atoi(string(f[2]))
			if !seen[name] {
				seen[name] = true
				all = append(all, laneStock{name, d.keys.lane(listKey, name), count, time.UnixMicro(int64(micros))})
			}
		}
		return nil
	})
	slices.SortFunc(all, func(a, b laneStock) int { return cmp.Compare(b.count, a.count) })
	return all, err
}

// eachShared shows the lanes of each list that has any.
func (d *dealer) eachShared(ctx context.Context, visit func(list string, lanes []laneStock) error) error {
	if d.lists == nil {
		return nil
	}
	shared, err := d.shared(ctx)
	for _, list := range shared {
		lanes, err := d.lanes(ctx, list)
		if err == nil {
			err = visit(list, lanes)
		}
		if err != nil {
			return err
		}
	}
	return err
}

// inLanes counts the jobs in a list's lanes.
func (d *dealer) inLanes(ctx context.Context, list string) (int, error) {
	if !d.busyWith(list) {
		return 0, nil
	}
	count, err := d.source.Ask(ctx, "HGET", d.keys.own+"fair:"+d.toQueue(list).key, "count")
	n, _ := resp.ParseInt(count.Bytes())
	return int(n), err
}

// longestChase bounds a sweep of an inbox that fills as fast as it is taken in.
const longestChase = time.Minute

// sweepLanes is sweep for a fair queue, whose inbox meets the rules as it is taken in.
func (s *sweeper) sweepLanes(ctx context.Context, list string, rules *ruleBook) (bool, error) {
	l := s.newLock("sweep:" + list)
	defer l.drop(ctx)
	lanes, err := s.dealer.lanes(ctx, list)
	if err != nil {
		return false, err
	}
	for _, lane := range lanes {
		found, err := s.hasMatch(ctx, list, lane.key)
		if err != nil {
			return false, err
		}
		if !found {
			continue
		}
		if ok, err := s.sweepLane(ctx, list, lane, l); !ok {
			return false, err
		}
	}
	if _, err := s.siftLane(ctx, list, Lane{}.name(), nil); err != nil {
		return false, err
	}
	// Until the sweep has finished, new matches join the inbox behind the older ones.
	for more, began := true, time.Now(); more && time.Since(began) < longestChase; {
		more, err = s.dealer.intake(ctx, list, true)
	}
	s.finish(list, rules)
	clock.Nudge(s.dealer.nudged)
	return true, err
}

// sweepLane takes matches from the end of a lane, which is all of it under a rule on its tenant. If
// more are behind a job that stays, the lane goes back to the inbox, to be taken in again.
func (s *sweeper) sweepLane(ctx context.Context, list string, lane laneStock, l *lock) (bool, error) {
	for n := firstStep; ; {
		if ok, err := l.hold(ctx); !ok {
			return false, err
		}
		payloads, err := s.source.peek(ctx, lane.key, n)
		if err != nil || len(payloads) == 0 {
			return err == nil, err
		}
		matches, err := s.siftLane(ctx, list, lane.name, payloads)
		if err != nil {
			return false, err
		}
		if matches < len(payloads) {
			break
		}
		n = nextStep(payloads)
	}
	more, err := s.hasMatch(ctx, list, lane.key)
	for more && err == nil {
		if ok, err := l.hold(ctx); !ok {
			return false, err
		}
		var given int
		given, err = client.Int(s.dealer.run(ctx, "giveBack", list, lane.name))
		more = given > 0
	}
	return err == nil, err
}

// siftLane moves the matches in a list's front, and then those with which some of a lane's oldest
// jobs begin. It returns how many the latter are.
func (s *sweeper) siftLane(ctx context.Context, list, name string, oldest client.Args) (matches int, _ error) {
	front, err := client.List(s.dealer.ask(ctx, "front", list))
	if err != nil {
		return 0, err
	}
	slices.Reverse(front)
	payloads := slices.Concat(front, oldest)
	places, found, err := s.sort(ctx, list, payloads)
	if found == 0 || err != nil {
		return 0, err
	}
	p := newPlan(place{key: s.keys.lane(s.toQueue(list).key, name)})
	for i, payload := range payloads {
		inLane := i >= len(front)
		if places[i].rule == "" && inLane {
			break
		}
		if places[i].rule != "" {
			p.add(payload, "", places[i])
		}
		if inLane {
			matches++
		}
	}
	moved, err := client.Int(s.dealer.run(ctx, "sift", list, name, p.args()))
	s.announce(p)
	s.Stats.Swept.Add(uint64(moved))
	return matches, err
}
