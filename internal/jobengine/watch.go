package jobengine

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/jobs"
)

// A QueueState is one list of a queue, as of the last second.
type QueueState struct {
	Name string // the queue's
	// Depth counts the jobs that wait, and Wait is how long the oldest has.
	Depth int
	Wait  time.Duration
	Fair  bool

	// The rest is set only while jobs linger in the list itself, and workers serve it.

	Drain float64 // jobs that leave it in a second
	// Kinds are those that it has, as estimated from a sample.
	Kinds []Waiting
}

// Waiting is the jobs of one class and tenant in a list.
type Waiting struct {
	Class, Tenant string
	// Count is how many there are, and Older how many of them are in the list's older half.
	Count, Older float64
	// Usual is how many were enqueued in the minute before jobs began to linger.
	Usual float64
	// The first that is known has been seen to wait this long, and has so many jobs ahead of it.
	Waited time.Duration
	Ahead  float64
}

// A watcher looks at each queue once a second. It reads only the ends of those that move.
type watcher struct {
	*Engine
	last atomic.Pointer[watch]
}

// A watch is what one look found. It never changes.
type watch struct {
	at    time.Time
	lists map[string]*watched // by key
}

type watched struct {
	QueueState
	length   int    // of the list itself
	newest   []byte // its job on the left
	arrivals arrivals
	// alive is when it last showed that it has workers, and asked when they were last looked for.
	alive, asked time.Time
	firsts       map[jobs.Job]int // the number of the first known job of each kind
	usual        map[jobs.Job]float64
}

const (
	// lingering is how long a list's oldest job must have been seen there for the list to be sampled.
	lingering = time.Second
	// maxWatched bounds the lists that are watched, and maxFirsts the kinds that are remembered in each.
	maxWatched = 2000
	maxFirsts  = 4096
	// A sample is the newest jobs, and so many pages of the rest.
	sampleNewest = 4 * stepJobs
	samplePages  = 32
	samplePage   = 16
)

// Queues returns the state of each list of jobs, and reports false if that is not known. A ClientSystem has none.
func (e *Engine) Queues() ([]QueueState, bool) {
	last := e.watcher.last.Load()
	if e.lists != nil && time.Since(last.at) > 5*idle {
		return nil, false
	}
	states := make([]QueueState, 0, len(last.lists))
	for _, l := range last.lists {
		states = append(states, l.QueueState)
	}
	return states, true
}

// enqueuedAt returns when the job at a position from the left of a list was enqueued, or else when it
// was first seen there. That is the zero time if the list has not been watched.
func (w *watcher) enqueuedAt(key string, payload []byte, position int) time.Time {
	if at := w.stampOf(payload); !at.IsZero() {
		return at
	}
	l := w.last.Load().lists[key]
	if l == nil || l.length == 0 {
		return time.Time{}
	}
	return l.arrivals.timeOf(l.arrivals.number(position))
}

func (w *watcher) stampOf(payload []byte) time.Time {
	at := w.lists.EnqueuedAt(payload)
	if at.IsZero() {
		return at
	}
	return earlier(at, time.Now()) // The app's clock may be ahead.
}

func (w *watcher) step(ctx context.Context) (time.Duration, error) {
	lists, err := w.lists.Queues(ctx, w.source)
	if err != nil {
		return idle, err
	}
	lists = slices.Concat(lists, *w.sweeper.active.Load(), *w.dealer.known.Load())
	lists = slices.Compact(slices.Sorted(slices.Values(lists)))
	before, next := w.last.Load(), &watch{time.Now(), map[string]*watched{}}
	for some := range slices.Chunk(lists[:min(len(lists), maxWatched)], 64) {
		args := client.Args{}.And("0", w.keys.own)
		for _, list := range some {
			key := w.toQueue(list).key
			args = args.And(key, w.keys.aside(list), before.of(key).newest)
		}
		reply, err := w.source.AskEval(ctx, watchScript, args)
		if err != nil {
			return idle, err
		}
		for ends := range reply.Values() {
			list, key := some[0], w.toQueue(some[0]).key
			some = some[1:]
			next.lists[key] = w.follow(list, before.of(key), ends, next.at, next.at.Sub(before.at))
			if err := w.examine(ctx, list, before.of(key), next.lists[key]); err != nil {
				return idle, err
			}
		}
	}
	w.last.Store(next)
	return idle, nil
}

func (w *watch) of(key string) *watched { return cmp.Or(w.lists[key], new(watched)) }

// follow brings what is known of a list up to date with watch.lua's reply.
func (w *watcher) follow(list string, was *watched, ends resp.Raw, now time.Time, elapsed time.Duration) *watched {
	number := func(i int) int {
		n, _ := ends.At(i).Int()
		return int(n)
	}
	length, elsewhere, gained, laneSince := number(0), number(1), number(2), number(3)
	gained = max(gained, length-was.length)
	l := &watched{length: length, newest: slices.Clone(ends.At(4).Bytes()), alive: was.alive, asked: was.asked}
	l.arrivals = was.arrivals.after(now, gained, length)
	l.Name, _ = SplitList(list)
	l.Depth, l.Fair = length+elsewhere, w.rules.Load().fairRule(list) != nil
	if left := was.length + gained - length; left > 0 {
		l.alive, l.Drain = now, float64(left)/elapsed.Seconds()
	}
	l.Drain = (l.Drain + was.Drain) / 2

	oldest := w.stampOf(ends.At(5).Bytes())
	switch {
	case laneSince > 0:
		oldest = time.UnixMilli(int64(laneSince))
	case l.Depth == 0 || oldest.IsZero() && length == 0:
		oldest = now
	case oldest.IsZero():
		oldest = l.arrivals.timeOf(l.arrivals.number(length - 1))
	}
	l.Wait = max(0, now.Sub(oldest))
	return l
}

// examine finds out whose jobs linger in a list, if any do.
func (w *watcher) examine(ctx context.Context, list string, was, l *watched) (err error) {
	oldest := l.arrivals.number(l.length - 1)
	if l.length < 2 || time.Since(l.arrivals.timeOf(oldest)) < lingering {
		return nil
	}
	l.usual = was.usual
	if l.usual == nil {
		l.usual, err = w.usual(ctx, l.Name)
	}
	if err != nil || !w.served(ctx, l) {
		return err
	}

	kinds := map[jobs.Job]*Waiting{}
	l.firsts = map[jobs.Job]int{}
	note := func(kind jobs.Job, number int) {
		if first, known := l.firsts[kind]; !known || number < first {
			l.firsts[kind] = number
		}
		if kinds[kind] == nil {
			kinds[kind] = &Waiting{Class: kind.Class, Tenant: kind.Tenant, Usual: l.usual[kind]}
		}
	}
	for kind, number := range was.firsts {
		if number >= oldest && len(l.firsts) < maxFirsts {
			note(kind, number)
		}
	}
	gained := l.arrivals.number(0) - was.arrivals.number(0)
	if was.firsts == nil {
		gained = l.length
	}
	count := func(at int, page client.Args, weight float64) {
		for i, payload := range page {
			j, ok := w.lists.Parse(payload)
			if !ok {
				continue
			}
			kind := detach(jobs.Job{Class: j.Class, Tenant: j.Tenant})
			note(kind, l.arrivals.number(at+i))
			kinds[kind].Count += weight
			if at+i >= l.length/2 {
				kinds[kind].Older += weight
			}
		}
	}
	key, at := w.toQueue(list).key, 0
	err = w.source.sample(ctx, key, l.length, sampling{samplePages, samplePage}, count)
	if err == nil && gained > 0 && l.length > samplePages*samplePage {
		// A few jobs behind a flood would seldom be in a sample, so the newest are read too.
		err = w.source.walk(ctx, key, func(page client.Args) bool {
			count(at, page, 0)
			at += len(page)
			return at < min(gained, sampleNewest)
		})
	}
	for kind, k := range kinds {
		k.Waited, k.Ahead = time.Since(l.arrivals.timeOf(l.firsts[kind])), float64(max(0, l.firsts[kind]-oldest))
		l.Kinds = append(l.Kinds, *k)
	}
	return err
}

// served reports whether a list has workers. Those that are on long jobs take none from it.
func (w *watcher) served(ctx context.Context, l *watched) bool {
	const trusted, askEvery = time.Minute, 10 * time.Second
	if time.Since(l.alive) > trusted && time.Since(l.asked) > askEvery {
		l.asked = time.Now()
		if w.CheckServed(ctx, "", l.Name) == nil {
			l.alive = l.asked
		}
	}
	return time.Since(l.alive) <= trusted
}

// usual counts a queue's enqueues of the last minute, but for those of the last 5 to 10 seconds.
func (w *watcher) usual(ctx context.Context, queue string) (map[jobs.Job]float64, error) {
	seen, err := w.recent(ctx, 2)
	usual := map[jobs.Job]float64{}
	for j, c := range seen {
		if j.Queue == queue {
			usual[jobs.Job{Class: j.Class, Tenant: j.Tenant}] += float64(c.enqueued)
		}
	}
	return usual, err
}
