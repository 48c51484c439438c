package shard

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"maps"
	"os"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
)

const (
	defaultHoldWait = 30 * time.Second
	retryAfter      = 500 * time.Millisecond
	// leaveWithin bounds what Close spends on telling the source.
	leaveWithin = 5 * time.Second
)

// A follower keeps a Fleet's directory and holds current. While the source is away, the last ones stand.
type follower[DB any] struct {
	fleet  *Fleet[DB]
	source Source
	self   Follower
	holds  []Hold
}

// follow loads the directory, and follows it until the fleet is closed.
func (f *Fleet[DB]) follow(ctx context.Context, opts FleetOptions) error {
	host, _ := os.Hostname() // the rest will do
	name := strings.TrimSpace(fmt.Sprintf("%.30s %.30s[%d]", opts.Name, host, os.Getpid()))
	w := &follower[DB]{fleet: f, source: opts.Follow, self: Follower{ID: rand.Text(), Name: name}}
	f.gate = newGate(cmp.Or(opts.HoldWait, defaultHoldWait))

	for w.self.Version == "" {
		_, err := w.step(ctx)
		if err := cmp.Or(err, ctx.Err()); err != nil {
			w.leave(ctx)
			return fmt.Errorf("shard: loading the directory: %w", err)
		}
	}
	f.stops = append(f.stops, async.Beside(context.WithoutCancel(ctx), w.run))
	return nil
}

func (w *follower[DB]) run(ctx context.Context) {
	for ctx.Err() == nil {
		// The source does not wait for news while an Ack is provisional, or while it shuts down.
		again := time.Now().Add(retryAfter)
		changed, _ := w.step(ctx) // an error is tried again likewise
		if !changed {
			_ = clock.SleepOr(ctx, time.Until(again), w.fleet.gate.drained)
		}
	}
	w.leave(ctx)
}

// step answers the holds, and applies what the source says next.
func (w *follower[DB]) step(ctx context.Context) (changed bool, err error) {
	f := w.fleet
	w.self.Acks = nil
	for _, h := range w.holds {
		w.self.Acks = append(w.self.Acks, Ack{ID: h.ID, Writing: f.gate.isWriting(h.Tenant), Refusal: f.objection(h)})
	}
	update, err := w.source.Follow(ctx, w.self)
	// What waits may go on only once the directory is up to date, since it must find the new store.
	defer func() { f.gate.hear(w.holds, err == nil) }()
	if err != nil || update == nil {
		return false, err
	}
	if update.Whole || len(update.Homes) > 0 {
		homes := map[string]Home{}
		if !update.Whole {
			maps.Copy(homes, f.directory.Load().homes)
		}
		maps.Copy(homes, update.Homes)
		maps.DeleteFunc(homes, func(_ string, h Home) bool { return h == Home{} })
		f.directory.Store(&Directory{homes})
	}
	w.self.Version, w.holds = update.Version, update.Holds
	return true, nil
}

// leave spares later cutovers the wait for this fleet, but only once it cannot be writing.
func (w *follower[DB]) leave(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), leaveWithin)
	defer cancel()
	for !w.fleet.gate.shut() {
		if clock.Wait(ctx, w.fleet.gate.drained) != nil {
			return
		}
	}
	_ = w.source.Unfollow(ctx, w.self.ID) // or else a cutover names it as silent
}

// objection says why the fleet would lose a tenant's rows in a cutover, if it would.
func (f *Fleet[DB]) objection(h Hold) string {
	places, err := f.Places(h.Tenant)
	if err != nil {
		return "" // The directory has the tenant in a store of other programs, so there is nothing to lose.
	}
	if _, hasTo := f.stores[h.To]; !hasTo {
		return fmt.Sprintf("was not given the store %s, and would fail the tenant's requests", h.To)
	}
	for _, p := range places {
		if p.Store != h.From {
			return fmt.Sprintf("has rows of the tenant in the store %s, not %s", p.Store, h.From)
		}
	}
	return ""
}
