package jobengine

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// Progress is how far long work has come. Skipped jobs are not in Total: a quarantine rule still matches them.
type Progress = apiv1.JobProgress

// A task is long work on held jobs. It keeps no state in Redis: what is still held
// is what remains to be done.
type task struct {
	*Engine
	Progress
	latest    atomic.Pointer[Progress] // for other goroutines
	perSecond float64
	report    func(Progress)
	next      time.Time // when the pace allows another step
}

func (t *task) advance(done int64) {
	t.Done += done
	t.Total = max(t.Total, t.Done)
	t.latest.Store(new(t.Progress))
	if t.report != nil {
		t.report(t.Progress)
	}
}

// Replay returns quarantined jobs to the back of their queues, so many a second, or
// with 0 at full speed. They meet the rules in force. Run it again to resume.
// Given a rule that is not in force, it returns all that the rule has left held.
// It is refused while another replay has some of the same jobs.
func (e *Engine) Replay(
	ctx context.Context, actor string, f Filter, perSecond float64, report func(Progress),
) (Progress, error) {
	ended := f.Rule != "" && e.rules.Load().Rule(f.Rule) == nil
	if !ended {
		f.State = cmp.Or(f.State, Quarantined)
	}
	if !ended && f.State != Quarantined {
		return Progress{}, refuse("only quarantined jobs are replayed; the others return by themselves")
	}
	t := &task{Engine: e, perSecond: perSecond, report: report}
	err := t.alone(ctx, actor, f, func(ctx context.Context) error { return t.giveBack(ctx, f) })
	return t.Progress, err
}

// Evacuate hands every held job back to its queue, after which the jobs' Redis needs
// no Heatsink. It is refused while there are rules, which would hold them again.
func (e *Engine) Evacuate(ctx context.Context, perSecond float64, report func(Progress)) (Progress, error) {
	t := &task{Engine: e, perSecond: perSecond, report: report}
	var unheard map[string]string // the nodes' stamps that have not changed since the first look
	for fewest, progressed := int64(math.MaxInt64), time.Now(); ; {
		book := e.rules.Load()
		if rules := book.Rules(); len(rules) > 0 {
			return t.Progress, refuse("job rules are in force, such as %s, and would hold the jobs again; "+
				"undo them first, or add --undo-rules", rules[0].ID)
		}
		if len(book.parked) > 0 {
			return t.Progress, refuse("a cutover has parked a tenant's jobs; wait for it to end")
		}
		if err := t.giveBack(ctx, Filter{}); err != nil {
			return t.Progress, err
		}
		// The sweeper and the dealer put back what they have, and other nodes may have been moving jobs.
		left, err := client.Int(e.source.Ask(ctx, "EXISTS", e.keys.own+"sweeping", e.keys.own+"shared"))
		if err != nil {
			return t.Progress, err
		}
		// A node that has died may have left copies, which the keeper puts back.
		stamps, err := e.keeper.stamps(ctx)
		if err != nil {
			return t.Progress, err
		}
		maps.DeleteFunc(stamps, func(node, stamp string) bool { return unheard != nil && unheard[node] != stamp })
		unheard = stamps
		stocks, err := e.stocks(ctx, Filter{})
		if err != nil || left+len(stocks)+len(unheard) == 0 {
			t.Total = t.Done
			return t.Progress, err
		}
		if held := total(stocks); held < fewest || held == 0 {
			fewest, progressed = held, time.Now()
		} else if time.Since(progressed) > stuckAfter {
			return t.Progress, fmt.Errorf("%d jobs are still held: their tenant's shell is down or full, "+
				"or another node still has a rule", held)
		}
		if err := clock.Sleep(ctx, alert); err != nil {
			return t.Progress, err
		}
	}
}

// stuckAfter is how long an evacuation waits for the number of held jobs to fall.
const stuckAfter = 15 * time.Second

func total(stocks []stock) (n int64) {
	for _, s := range stocks {
		n += s.count
	}
	return n
}

// giveBack does what it can while the separate quarantine is down, and then fails.
func (t *task) giveBack(ctx context.Context, f Filter) error {
	if t.perSecond < 0 || math.IsNaN(t.perSecond) {
		return refuse("the rate %g is not a positive number", t.perSecond)
	}
	stocks, unreached := t.stocks(ctx, f)
	if len(stocks) == 0 {
		return unreached
	}
	var blocker *jobs.Rule
	t.Total = t.Done
	stocks = slices.DeleteFunc(stocks, func(s stock) bool {
		v := t.judge(s.job)
		if quarantines(v) {
			blocker, t.Skipped = v.Rule, t.Skipped+s.count
		}
		return quarantines(v) || s.isFor(v)
	})
	t.Total += total(stocks)
	if blocker != nil && len(stocks) == 0 {
		return refuse("rule %s would quarantine these jobs again; undo it first: heatsink undo %[1]s", blocker.ID)
	}
	t.advance(0)
	slices.SortStableFunc(stocks, func(a, b stock) int { return a.oldest.Compare(b.oldest) })
	for _, s := range stocks {
		if err := t.drain(ctx, s); err != nil {
			return err
		}
		if unreached == nil && t.mayCross(s) {
			s.on = t.quarantine // The courier may have taken some meanwhile.
			if err := t.drain(ctx, s); err != nil {
				return err
			}
		}
	}
	return unreached
}

// mayCross reports whether the courier takes a bin's jobs to the separate quarantine.
func (e *Engine) mayCross(s stock) bool {
	return e.quarantine != nil && s.on == e.source && s.state == Quarantined
}

func quarantines(v jobs.Verdict) bool { return v.Rule != nil && v.Rule.Action == jobs.Quarantine }

// drain empties a bin, unless a new rule quarantines its jobs.
func (t *task) drain(ctx context.Context, s stock) error {
	from := t.keys.bin(s.bin)
	l := t.newLock(from.key)
	defer l.drop(ctx)
	for n := firstStep; ; {
		if err := clock.Sleep(ctx, time.Until(t.next)); err != nil {
			return err
		}
		if err := l.await(ctx); err != nil {
			return err
		}
		v := t.judge(s.job)
		if quarantines(v) || s.isFor(v) {
			return nil
		}
		if t.perSecond > 0 {
			n = int(min(float64(n), math.Ceil(t.perSecond/20)))
		}
		entries, err := s.on.peek(ctx, from.key, n)
		if len(entries) == 0 {
			return err
		}
		var moved int
		switch to := t.destination(v, s.system, s.job); {
		// The releaser moves parked jobs without their bin's lock, so one that was being
		// delivered from here would be delivered again. They become outbound first.
		case !t.listed(s.system) && v.Rule == nil && s.state != Parked:
			moved, err = transfer(ctx, s.on, from, entries, t.deliverTo("", s.system, s.job.Queue))
		case s.on == t.source:
			moved, err = t.move(ctx, planAll(from, entries, to))
		default:
			moved, err = transfer(ctx, s.on, from, entries, t.pushTo(t.source, to))
		}
		t.pace(moved)
		t.advance(int64(moved))
		if err != nil || moved == len(entries) && moved < n {
			return err
		}
		n = nextStep(entries)
	}
}

// pace makes up for a short delay, but not for a stall.
func (t *task) pace(moved int) {
	if t.perSecond == 0 {
		return
	}
	if now := time.Now(); now.Sub(t.next) > alert {
		t.next = now
	}
	t.next = t.next.Add(time.Duration(min(float64(moved)/t.perSecond, 1e9) * float64(time.Second)))
}
