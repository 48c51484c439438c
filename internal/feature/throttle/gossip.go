package throttle

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/throttler"
)

const (
	paceReportEvery = time.Second
	// paceReportLasts outlives two lost reports.
	paceReportLasts = 3 * paceReportEvery
)

// paceGossip carries the throttler's reports between nodes. A report that is
// lost costs some fairness for a while, and nothing else, so errors are dropped.
type paceGossip struct {
	env       feature.Env
	throttler *throttler.Throttler
	table     state.Table[map[string]throttler.Report] // by node, then by store
}

func newPaceGossip(env feature.Env, t *throttler.Throttler) paceGossip {
	return paceGossip{env, t, state.NewTable[map[string]throttler.Report](env.State, "live/pace", 1)}
}

func (g paceGossip) publish(ctx context.Context) {
	ticker := time.NewTicker(paceReportEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if reports := g.throttler.Reports(); len(reports) > 0 {
			ctx, cancel := context.WithTimeout(ctx, paceReportLasts)
			_ = g.env.State.Commit(ctx, g.table.Put(g.env.ID, reports).WithTTL(paceReportLasts))
			cancel()
		}
	}
}

func (g paceGossip) listen(ctx context.Context) {
	changed := g.table.Watch(ctx)
	for {
		records, _ := g.table.List("") // those of a later version are left out
		peers := make(map[string][]throttler.Report)
		for _, record := range records {
			if record.Key == g.env.ID || time.Since(record.Seen) > paceReportLasts {
				continue
			}
			for store, report := range record.Value {
				peers[store] = append(peers[store], report)
			}
		}
		g.throttler.SetPeers(peers)

		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-time.After(paceReportEvery):
		}
	}
}
