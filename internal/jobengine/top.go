package jobengine

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// Each node adds its counts to a hash in Redis for the current period.
const (
	period  = 5 // seconds
	periods = 12
	// maxKinds bounds what a node counts between flushes. Past it, the rarest go.
	maxKinds = 1024
	// countWait is how long a survey waits for long queues to be counted.
	countWait = 800 * time.Millisecond
)

type counts struct {
	enqueued, failures int64
	rate, backlog      float64
	oldest             time.Time // of the backlog, if that is known
}

func (c counts) plus(d counts) counts {
	return counts{
		c.enqueued + d.enqueued, c.failures + d.failures, c.rate + d.rate, c.backlog + d.backlog,
		earlier(c.oldest, d.oldest),
	}
}

// traffic is what this node has seen since it last flushed, by job with no ID.
type traffic struct {
	flushing *semaphore.Weighted // so that a reader does not overtake counts on their way to Redis

	mu    sync.Mutex
	kinds map[jobs.Job]*counts
}

func (t *traffic) record(j jobs.Job, c counts) {
	j.ID, j.Priority, j.Due = "", "", 0
	t.mu.Lock()
	defer t.mu.Unlock()
	if known := t.kinds[j]; known != nil {
		*known = known.plus(c)
		return
	}
	if t.kinds == nil {
		t.kinds = map[jobs.Job]*counts{}
	}
	if len(t.kinds) >= maxKinds {
		for floor := int64(1); len(t.kinds) > maxKinds/2; floor *= 2 {
			maps.DeleteFunc(t.kinds, func(_ jobs.Job, c *counts) bool { return c.enqueued+c.failures <= floor })
		}
	}
	first := c
	t.kinds[detach(j)] = &first
}

// detach keeps a job's names from holding on to its payload.
func detach(j jobs.Job) jobs.Job {
	return jobs.Job{
		Class: strings.Clone(j.Class), Tenant: strings.Clone(j.Tenant), Queue: strings.Clone(j.Queue),
		Alias: jobs.Alias{Class: strings.Clone(j.Alias.Class), Tenant: strings.Clone(j.Alias.Tenant)},
	}
}

// countName names one of the counts of a kind of job.
func countName(what string, j jobs.Job) string {
	if j.Alias == (jobs.Alias{}) {
		return joinName(what, j.Queue, j.Class, j.Tenant)
	}
	return joinName(what, j.Queue, j.Class, j.Tenant, j.Alias.Class, j.Alias.Tenant)
}

func (k keys) traffic(n int64) string { return k.own + "traffic:" + strconv.FormatInt(n, 10) }

func (e *Engine) flush(ctx context.Context) error {
	if err := e.traffic.flushing.Acquire(ctx, 1); err != nil {
		return err
	}
	defer e.traffic.flushing.Release(1)
	e.traffic.mu.Lock()
	kinds := e.traffic.kinds
	e.traffic.kinds = nil
	e.traffic.mu.Unlock()
	if len(kinds) > 0 {
		e.Saw(sawOwn)
	}
	if err := e.shareSightings(ctx); err != nil || len(kinds) == 0 {
		return err
	}
	var args client.Args
	for j, c := range kinds {
		if c.enqueued > 0 {
			args = args.And(countName("enqueued", j), c.enqueued)
		}
		if c.failures > 0 {
			args = args.And(countName("failures", j), c.failures)
		}
	}
	_, err := e.source.ask(ctx, "count", e.keys.traffic(time.Now().Unix()/period), period*(periods+1), args)
	return err
}

// recent returns the last minute's traffic, by job with no ID, but for so many of the latest periods.
func (e *Engine) recent(ctx context.Context, skipped int64) (map[jobs.Job]counts, error) {
	if err := e.flush(ctx); err != nil {
		return nil, err
	}
	all, now := map[jobs.Job]counts{}, time.Now()
	// Rates are over this period and the one before.
	span := period + float64(now.UnixMilli()%(period*1000))/1000
	for age := skipped; age < periods; age++ {
		err := e.source.ScanHash(ctx, e.keys.traffic(now.Unix()/period-age), func(name, count []byte) {
			f := splitName(string(name))
			if len(f) != 4 && len(f) != 6 {
				return
			}
			n, _ := strconv.ParseInt(string(count), 10, 64)
			j, c := jobs.Job{Queue: f[1], Class: f[2], Tenant: f[3]}, counts{enqueued: n}
			if len(f) == 6 {
				j.Alias = jobs.Alias{Class: f[4], Tenant: f[5]}
			}
			if f[0] == "failures" {
				c = counts{failures: n}
			} else if age < 2 {
				c.rate = float64(n) / span
			}
			all[j] = all[j].plus(c)
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

// survey is recent with the backlog. Unless it must be exact, it soon settles for an estimate of long queues.
func (e *Engine) survey(ctx context.Context, exact bool) (all map[jobs.Job]counts, estimated bool, err error) {
	all, err = e.recent(ctx, 0)
	if err != nil {
		return nil, false, err
	}
	hurry, cancel := context.WithTimeout(ctx, countWait)
	defer cancel()
	if exact {
		hurry = ctx
	}
	lists, err := e.queueLists(ctx, e.source)
	if err != nil {
		return nil, false, err
	}
	for key, queue := range lists {
		t, err := e.census.backlog(ctx, hurry, key)
		if err != nil {
			return nil, false, err
		}
		estimated = estimated || t.estimated
		t.addTo(all, queue, time.Time{})
	}
	sampled, err := e.surveyLanes(ctx, hurry, all, exact)
	return all, estimated || sampled, err
}

// A Load is what one class of one tenant asks of the workers. Its rate is over the last 5 to 10 seconds.
type Load = apiv1.JobLoad

// Top returns the loads, by the workers that they hold, and then by the sum of enqueues, failures and backlog.
// Held leaves out a quarantine that is down.
func (e *Engine) Top(ctx context.Context) ([]Load, error) {
	return e.loads(ctx, jobs.Rule{}, false)
}

// DryRun is Top for the jobs that a valid rule would match, with every queued job counted.
func (e *Engine) DryRun(ctx context.Context, r jobs.Rule) ([]Load, error) {
	return e.loads(ctx, r, true)
}

func (e *Engine) loads(ctx context.Context, r jobs.Rule, exact bool) ([]Load, error) {
	seen, estimated, err := e.survey(ctx, exact)
	if err != nil {
		return nil, err
	}
	taken, err := e.Taken(ctx)
	if err != nil {
		return nil, err
	}
	sums := map[jobs.Job]*Load{}
	of := func(j jobs.Job) *Load {
		kind := jobs.Job{Class: j.Class, Tenant: j.Tenant}
		sums[kind] = cmp.Or(sums[kind], &Load{Class: j.Class, Tenant: j.Tenant})
		return sums[kind]
	}
	backlogs := map[*Load]float64{}
	for j, c := range seen {
		if r.Matches(j) {
			l := of(j)
			l.Rate, l.Enqueued, l.Failures = l.Rate+c.rate, l.Enqueued+c.enqueued, l.Failures+c.failures
			backlogs[l] += c.backlog
			l.WaitSeconds = max(l.WaitSeconds, c.waitSeconds())
		}
	}
	stocks, _ := e.stocks(ctx, Filter{Class: r.Class, Tenant: r.Tenant, NoTenant: r.NoTenant, Queue: r.Queue})
	for _, s := range stocks {
		of(s.job).Held += s.count
	}
	for _, at := range taken {
		if at.State == Running && r.Matches(at.Job) {
			addRunning(of(at.Job), at.Since)
		}
	}
	loads := make([]Load, 0, len(sums))
	for _, l := range sums {
		l.Backlog, l.Estimated = int64(backlogs[l]+0.5), estimated
		loads = append(loads, *l)
	}
	slices.SortFunc(loads, heavierFirst)
	return loads, nil
}

func addRunning(l *Load, since time.Time) {
	l.Running++
	if !since.IsZero() {
		l.OldestSeconds = max(l.OldestSeconds, time.Since(since).Round(time.Second).Seconds())
	}
}

// workersOf is how many the jobs hold. A heartbeat may catch any one short job by chance.
func workersOf(l Load) int64 {
	if l.Running == 1 && l.OldestSeconds < 10 {
		return 0
	}
	return l.Running
}

func heavierFirst(a, b Load) int {
	return cmp.Or(cmp.Compare(workersOf(b), workersOf(a)),
		cmp.Compare(b.Enqueued+b.Failures+b.Backlog, a.Enqueued+a.Failures+a.Backlog),
		cmp.Compare(b.Held, a.Held), cmp.Compare(a.Class, b.Class), cmp.Compare(a.Tenant, b.Tenant))
}

// Matched returns how many jobs each rule has acted on, on all nodes, by its ID.
func (e *Engine) Matched(ctx context.Context) (map[string]int64, error) {
	matched := map[string]int64{}
	err := e.source.ScanHash(ctx, e.keys.own+"matched", func(rule, count []byte) {
		matched[string(rule)], _ = strconv.ParseInt(string(count), 10, 64)
	})
	return matched, err
}
