package jobengine

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
)

// A lookout tells waiting fetches when a list has something for them. A blocking pop
// would take a job without keeping a copy, so one connection for each list blocks on a
// move that leaves the list as it was, and then wakes a fetch for each job.
type lookout struct {
	*Engine

	mu sync.Mutex
	// waiting has the fetches for each list, oldest first. A list is here while a goroutine watches it.
	waiting map[string][]*waiter
}

type waiter struct {
	woken chan struct{} // closed under lookout.mu, once key is set
	key   string
	tried chan struct{} // closed when the fetch has looked
}

const (
	// maxBlocked bounds the connections that watch lists. Further lists are polled.
	maxBlocked = 128
	shortWait  = 20 * time.Millisecond
	pollPause  = 50 * time.Millisecond
)

// await returns a list that may have a job, or "" if ctx or the time has ended.
// The caller must call tried once it has looked there.
func (l *lookout) await(
	ctx context.Context, worker call.Client, keys []string, most time.Duration,
) (key string, tried func()) {
	w := &waiter{woken: make(chan struct{}), tried: make(chan struct{})}
	l.mu.Lock()
	for _, key := range keys {
		others, watched := l.waiting[key]
		l.waiting[key] = append(others, w)
		if !watched {
			blocks := len(l.waiting) <= maxBlocked
			l.running.Go(func() { l.watch(key, blocks) })
		}
	}
	l.mu.Unlock()

	endsWithin := func(d time.Duration) bool {
		select {
		case <-w.woken:
		case <-ctx.Done():
		case <-time.After(d):
			return false
		}
		return true
	}
	// Looking out for the worker's leaving costs a goroutine, which a short wait can do without.
	if !endsWithin(min(most, shortWait)) && most > shortWait {
		worker.Input()
		endsWithin(most - shortWait)
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if at := slices.Index(l.waiting[key], w); at >= 0 {
			l.waiting[key] = slices.Delete(l.waiting[key], at, at+1)
		}
	}
	return w.key, func() { close(w.tried) }
}

// crowded reports whether each of the lists has a fetch waiting for it, and so is empty or soon will be.
func (l *lookout) crowded(keys client.Args) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, key := range keys {
		if waiting := l.waiting[string(key)]; len(waiting) == 0 || waiting[len(waiting)-1].key != "" {
			return false
		}
	}
	return true
}

func (l *lookout) watch(key string, blocks bool) {
	for l.wanted(key) {
		// Looking again before they have tried would wake others for the same jobs.
		for _, w := range l.wake(key, l.withLanes(key, l.look(key, blocks))) {
			_ = clock.Wait(l.life, w.tried)
		}
	}
}

// withLanes adds the jobs that will follow those of a fair queue's own list.
func (l *lookout) withLanes(key string, jobs int) int {
	list, ok := l.lists.QueueOf([]byte(key))
	if !ok || jobs == 0 || !l.dealer.hasLanes(list) {
		return jobs
	}
	more, _ := l.dealer.inLanes(l.life, list) // The next look makes up for a failure.
	return jobs + more
}

// wanted reports whether anyone waits for a list, and otherwise ends its watch.
func (l *lookout) wanted(key string) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.waiting[key]) > 0 && l.life.Err() == nil {
		return true
	}
	delete(l.waiting, key)
	return false
}

// everyone is more than there are fetches.
const everyone = 1 << 30

// look waits a while for a list to have jobs, and returns how many fetches should try it.
func (l *lookout) look(key string, blocks bool) int {
	if blocks {
		if n, ok := l.block(key); ok {
			return n
		}
	}
	// Redis refuses BLMOVE while it is full, and lacks it before 6.2.
	_ = clock.Sleep(l.life, pollPause)
	n, err := client.Int(l.source.Ask(l.life, "LLEN", key))
	if err != nil {
		return everyone // Each then gets Redis's own error.
	}
	return n
}

func (l *lookout) block(key string) (jobs int, ok bool) {
	shard := l.opts.Backend.Topology().Home()
	link := shard.Borrow(shard.Own(2, l.opts.DB))
	p := client.NewPipeline("BLMOVE", key, key, right, right, "1").Add("LLEN", key)
	p.Wait = time.Second
	stop := context.AfterFunc(l.life, link.Close)
	replies, err := client.OnLink(l.source.Name(), link).Run(l.life, p)
	stop()
	if err != nil {
		link.Close()
		return 0, false
	}
	link.Return()
	n, _ := replies[1].Int()
	return int(n), !replies[0].IsError() && !replies[1].IsError()
}

func (l *lookout) wake(key string, most int) (woken []*waiter) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, w := range l.waiting[key] {
		if len(woken) == most {
			break
		}
		if w.key == "" {
			w.key, woken = key, append(woken, w)
			close(w.woken)
		}
	}
	return woken
}
