package jobwire

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/jobs"
)

// Progress is how far long work has come.
type Progress struct {
	Done, Total int64
	// Skipped jobs are not in Total: a quarantine rule still matches them.
	Skipped int64
}

// A task is long work on held jobs. It keeps no state in Redis: what is still held
// is what remains to be done.
type task struct {
	*Engine
	Progress
	perSecond float64
	report    func(Progress)
	next      time.Time // when the pace allows another step
}

func (t *task) advance(done int64) {
	t.Done += done
	if t.Total = max(t.Total, t.Done); t.report != nil {
		t.report(t.Progress)
	}
}

// Replay returns quarantined jobs to the back of their queues, so many a second, or
// with 0 at full speed. They meet the rules in force. Run it again to resume.
func (e *Engine) Replay(ctx context.Context, f Filter, perSecond float64, report func(Progress)) (Progress, error) {
	if f.State = cmp.Or(f.State, Quarantined); f.State != Quarantined {
		return Progress{}, refuse("only quarantined jobs are replayed; the others return by themselves")
	}
	t := &task{Engine: e, perSecond: perSecond, report: report}
	err := t.giveBack(ctx, f)
	return t.Progress, err
}

// Evacuate hands every held job back to its queue, after which the jobs' Redis needs
// no Heatsink. It is refused while there are rules, which would hold them again.
func (e *Engine) Evacuate(ctx context.Context, perSecond float64, report func(Progress)) (Progress, error) {
	t := &task{Engine: e, perSecond: perSecond, report: report}
	for {
		if rules := e.rules.Load().Rules(); len(rules) > 0 {
			return t.Progress, refuse("job rules are in force, such as %s, and would hold the jobs again; undo them first", rules[0].ID)
		}
		if err := t.giveBack(ctx, Filter{}); err != nil {
			return t.Progress, err
		}
		// The sweeper puts back what is aside, and other nodes may have been moving jobs.
		left, err := number(e.source.do(ctx, "EXISTS", e.keys.own+"sweeping"))
		if err != nil {
			return t.Progress, err
		}
		if stocks, err := e.stocks(ctx, Filter{}); err != nil || left+len(stocks) == 0 {
			t.Total = t.Done
			return t.Progress, err
		}
		if err := sleep(ctx, alert); err != nil {
			return t.Progress, err
		}
	}
}

func (t *task) giveBack(ctx context.Context, f Filter) error {
	if t.perSecond < 0 || math.IsNaN(t.perSecond) {
		return refuse("the rate %g is not a positive number", t.perSecond)
	}
	stocks, err := t.stocks(ctx, f)
	if err != nil {
		return err
	}
	var blocker *jobs.Rule
	t.Total = t.Done
	stocks = slices.DeleteFunc(stocks, func(s stock) bool {
		v := t.judge(s.job)
		if quarantines(v) {
			blocker, t.Skipped = v.Rule, t.Skipped+s.count
		} else {
			t.Total += s.count
		}
		return quarantines(v)
	})
	if blocker != nil && len(stocks) == 0 {
		return refuse("rule %s would quarantine these jobs again; undo it first", blocker.ID)
	}
	t.advance(0)
	slices.SortStableFunc(stocks, func(a, b stock) int { return a.oldest.Compare(b.oldest) })
	for _, s := range stocks {
		if err := t.drain(ctx, s); err != nil {
			return err
		}
		if t.quarantine != nil && s.on == t.source && s.state == Quarantined {
			s.on = t.quarantine // The courier may have taken some meanwhile.
			if err := t.drain(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func quarantines(v jobs.Verdict) bool { return v.Rule != nil && v.Rule.Action == jobs.Quarantine }

// drain empties a bin, unless a new rule quarantines its jobs.
func (t *task) drain(ctx context.Context, s stock) error {
	from := t.keys.bin(s.bin)
	l := t.newLock(from.key)
	defer l.drop(ctx)
	for n := firstStep; ; {
		if err := sleep(ctx, time.Until(t.next)); err != nil {
			return err
		}
		if ok, err := l.hold(ctx); err != nil {
			return err
		} else if !ok {
			t.next = time.Now().Add(alert)
			continue
		}
		v := t.judge(s.job)
		if quarantines(v) {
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
		case s.system != sidekiq && v.Rule == nil:
			moved, err = transfer(ctx, s.on, from, entries, t.deliverTo("", s.system, s.job.Queue))
		case s.on == t.source:
			moved, err = t.move(ctx, planAll(from, entries, to))
		default:
			moved, err = transfer(ctx, s.on, from, entries, t.pushTo(t.source, to))
		}
		t.pace(moved)
		if t.advance(int64(moved)); err != nil || moved == len(entries) && moved < n {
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

// Purge deletes held jobs for good: quarantined ones, unless the filter names a state.
func (e *Engine) Purge(ctx context.Context, f Filter, report func(Progress)) (Progress, error) {
	t := &task{Engine: e, report: report}
	f.State = cmp.Or(f.State, Quarantined)
	stocks, err := e.stocks(ctx, f)
	if err != nil {
		return t.Progress, err
	}
	for _, s := range stocks {
		t.Total += s.count
	}
	for _, s := range slices.Backward(stocks) { // In the direction that the courier goes.
		n, err := number(s.on.run(ctx, "purge", e.keys.bin(s.bin).words()))
		if t.advance(int64(n)); err != nil {
			return t.Progress, err
		}
	}
	return t.Progress, nil
}
