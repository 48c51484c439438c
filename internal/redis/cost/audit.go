package cost

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
)

const (
	auditEvery = time.Second
	// auditWait is how long a slow shard may hold up the news of the others.
	auditWait = auditEvery / 4
	// askPatience is long, because a shard answers only once its slow command is done.
	askPatience = 5 * time.Second
	// refusalRest keeps a user that may not ask from filling Redis's ACL log.
	refusalRest = time.Minute
	// slowCall is Redis's default for its slow log, whose default length is slowlogLen.
	slowCall, slowlogLen = 10 * time.Millisecond, 128
)

const noticeStats = "Redis will not tell Heatsink's user INFO commandstats, so costs are rough, " +
	"and a request that only waited may look costly"

// A book is what is known of one shard. The meter's mutex guards the first group of fields.
type book struct {
	page     page
	opened   time.Time
	auditing bool
	periods  [2]period // the latest first
	leads    map[uint64]lead

	// Only the audit uses these.
	redis                 *client.Client
	total, spent          Stats // the last reading, and what it added to the one before
	readAt                time.Time
	lastLogged            int64
	infoRest, slowlogRest time.Time
	pingRest              time.Time
	roundTrip             time.Duration // the least that was seen, or 0
}

// A period is the outcome of one audit.
type period struct {
	length time.Duration
	report Report
}

// bookOf needs m.mu.
func (m *Meter) bookOf(shard *backend.Shard) *book {
	b := m.books[shard]
	if b == nil {
		b = &book{page: newPage(), opened: time.Now(), redis: client.OnShard(shard, 0), lastLogged: -1}
		m.books[shard] = b
	}
	return b
}

// Run audits each shard once a second until ctx ends, and calls audited after each round.
func (m *Meter) Run(ctx context.Context, audited func()) {
	var audits sync.WaitGroup
	defer audits.Wait()
	m.due()
	for range clock.Ticks(ctx, auditEvery) {
		m.adapt()
		active, due := m.active.Swap(false), m.due()
		done := make(chan struct{}, len(due))
		for shard, b := range due {
			audits.Go(func() {
				m.audit(ctx, shard, b, active)
				done <- struct{}{}
			})
		}
		timeUp, stop := context.WithTimeout(ctx, auditWait)
		for range due {
			_ = clock.Wait(timeUp, done) // One that is late goes on by itself.
		}
		stop()
		m.watch()
		audited()
	}
}

// due returns the books that are not being audited. It forgets the shards that have gone.
func (m *Meter) due() map[*backend.Shard]*book {
	m.mu.Lock()
	defer m.mu.Unlock()
	books, due := map[*backend.Shard]*book{}, map[*backend.Shard]*book{}
	for _, shard := range m.Backend.Topology().Shards {
		b := m.bookOf(shard)
		books[shard] = b
		if !b.auditing && time.Since(b.opened) >= auditWait {
			due[shard], b.auditing = b, true
		}
	}
	m.books = books
	return due
}

func (m *Meter) watch() {
	m.mu.Lock()
	defer m.mu.Unlock()
	watched := map[uint64]bool{}
	for _, b := range m.books {
		for hash, l := range b.leads {
			if l.timed {
				watched[hash] = true
			}
		}
	}
	if len(watched) == 0 {
		m.watched.Store(nil)
	} else {
		m.watched.Store(&watched)
	}
}

// audit turns the page before it asks Redis, so that Redis has counted every call on it.
func (m *Meter) audit(ctx context.Context, shard *backend.Shard, b *book, active bool) {
	now := time.Now()
	m.mu.Lock()
	shapes, length, leads := b.page.shapes, now.Sub(b.opened), b.leads
	b.page, b.opened = newPage(), now
	m.mu.Unlock()

	ctx, cancel := context.WithTimeout(ctx, askPatience)
	defer cancel()
	var told []apiv1.CommandLoad
	var stats Stats
	if (active || len(shapes) > 0) && shard.Up() {
		stats, told = b.readStats(ctx, shard.Name())
		if len(b.total) == 0 || now.Before(b.infoRest) {
			b.timeRoundTrip(ctx)
		}
	}
	if stats == nil {
		for _, sh := range shapes {
			sh.discount(b.roundTrip)
		}
	}
	if slices.ContainsFunc(slices.Collect(maps.Values(shapes)), func(sh *shape) bool { return sh.most >= slowCall }) {
		last, found := matchSlowlog(shapes, b.readSlowlog(ctx, now.Add(-length)), m.Backend.Commands())
		if found {
			b.lastLogged = last
		}
	}
	next := estimate(shapes, stats, leads, now)
	report := reportOf(shard.Name(), shapes, leads, length, now)
	report.Commands = append(report.Commands, told...)
	if now.Before(b.infoRest) && len(report.CostlyKeys(nil))+len(report.Slow) > 0 {
		m.Backend.Notice(noticeStats)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	report.Slow = latest(append(report.Slow, b.periods[0].report.Slow...), now)
	b.periods = [2]period{{length, Sum(report)}, b.periods[0]}
	b.leads, b.auditing = next, false
}

// readStats returns what Redis has spent since the last audit, or nil, and the same as shares of its time.
func (b *book) readStats(ctx context.Context, shard string) (Stats, []apiv1.CommandLoad) {
	if time.Now().Before(b.infoRest) {
		return nil, nil
	}
	info, err := b.redis.Info(ctx, "commandstats")
	if err != nil {
		b.infoRest = restAfter(err)
		return nil, nil
	}
	earlier, before, elapsed := b.total, b.spent, time.Since(b.readAt)
	b.total, b.spent, b.readAt = StatsOf(info), nil, time.Now()
	if len(earlier) == 0 || len(b.total) == 0 || elapsed > askPatience+auditEvery {
		return nil, nil
	}
	b.spent = b.total.Since(earlier)
	var told []apiv1.CommandLoad
	for name, stat := range b.spent {
		running := (stat.Time + time.Duration(stat.Calls)*perRequest).Seconds()
		told = append(told, apiv1.CommandLoad{
			Command: name, Shard: shard,
			Calls: float64(stat.Calls) / elapsed.Seconds(), Cost: running / elapsed.Seconds(),
		})
	}
	// A command's only call on this page may be in the reading before.
	stats := Stats{}
	maps.Copy(stats, before)
	maps.Copy(stats, b.spent)
	return stats, told
}

// timeRoundTrip learns how late even a trivial call is. Without Redis's own figures, nothing else tells the network's
// time from Redis's.
func (b *book) timeRoundTrip(ctx context.Context) {
	began := time.Now()
	if began.Before(b.pingRest) {
		return
	}
	_, err := b.redis.Ask(ctx, "PING")
	took := time.Since(began)
	b.pingRest = restAfter(err)
	answered := err == nil || !b.pingRest.IsZero()
	if answered && (b.roundTrip == 0 || took < b.roundTrip) {
		b.roundTrip = took
	}
}

// readSlowlog returns the entries that may be from a page that was opened at this time, oldest first.
func (b *book) readSlowlog(ctx context.Context, opened time.Time) []SlowEntry {
	if time.Now().Before(b.slowlogRest) {
		return nil
	}
	reply, err := b.redis.Ask(ctx, "SLOWLOG", "GET", slowlogLen)
	if err != nil {
		b.slowlogRest = restAfter(err)
		return nil
	}
	entries := ParseSlowlog(reply)
	if len(entries) == 0 {
		return nil
	}
	if entries[0].ID < b.lastLogged { // The server has restarted.
		b.lastLogged = -1
	}
	now := time.Now()
	if reply, err := b.redis.Ask(ctx, "TIME"); err == nil {
		seconds, _ := reply.At(0).Int()
		now = time.Unix(seconds, 0)
	}
	since := now.Add(-time.Since(opened) - time.Second)
	entries = slices.DeleteFunc(entries, func(e SlowEntry) bool { return e.ID <= b.lastLogged || e.At.Before(since) })
	slices.Reverse(entries)
	return entries
}

// restAfter returns when to ask again after an error.
func restAfter(err error) time.Time {
	if refusal, ok := errors.AsType[*client.ServerError](err); ok && !refusal.Passing() {
		return time.Now().Add(refusalRest)
	}
	return time.Time{}
}

// Report returns this node's view of the last two seconds.
func (m *Meter) Report() Report {
	m.mu.Lock()
	var all [][2]period
	for _, b := range m.books {
		all = append(all, b.periods)
	}
	m.mu.Unlock()

	var reports []Report
	for _, periods := range all {
		if whole := periods[0].length + periods[1].length; whole > 0 {
			part := periods[0].length.Seconds() / whole.Seconds()
			reports = append(reports, blend(periods[0].report, periods[1].report, part))
		}
	}
	return Sum(reports...)
}
