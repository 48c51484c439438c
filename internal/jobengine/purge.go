package jobengine

import (
	"cmp"
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/client"
)

// Purge deletes held jobs for good: quarantined ones, unless the filter names a state.
// While the separate quarantine is down, it deletes those that wait to go there, and then fails.
func (e *Engine) Purge(ctx context.Context, f Filter, report func(Progress)) (Progress, error) {
	f.State = cmp.Or(f.State, Quarantined)
	stocks, unreached := e.stocks(ctx, f)
	t := &task{Engine: e, Progress: Progress{Total: total(stocks)}, report: report}
	for _, s := range slices.Backward(stocks) { // In the direction that the courier goes.
		if err := t.purge(ctx, s, unreached == nil && e.mayCross(s)); err != nil {
			return t.Progress, err
		}
	}
	return t.Progress, unreached
}

// purge deletes a bin, and if it is crossing, what the courier has taken of it.
func (t *task) purge(ctx context.Context, s stock, crossing bool) error {
	from, servers := t.keys.bin(s.bin), []*Redis{s.on}
	if crossing {
		l := t.newLock(from.key)
		defer l.drop(ctx)
		if err := l.await(ctx); err != nil {
			return err
		}
		servers = append(servers, t.quarantine)
	}
	for _, on := range servers {
		n, err := client.Int(on.run(ctx, "purge", from.args()))
		t.advance(int64(n))
		if err != nil {
			return err
		}
	}
	return nil
}
