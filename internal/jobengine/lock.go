package jobengine

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
)

// A lock keeps nodes from doing the same work twice. Losing it loses no job.
type lock struct {
	source      *Redis
	name, owner string
	renewed     time.Time
}

func (e *Engine) newLock(name string) *lock {
	return &lock{source: e.source, name: name, owner: rand.Text()}
}

// hold takes or keeps the lock, and reports false if another has it.
func (l *lock) hold(ctx context.Context) (bool, error) {
	const life = 5 * time.Second
	if time.Since(l.renewed) < life/10 {
		return true, nil
	}
	now := time.Now()
	n, err := client.Int(l.source.run(ctx, "lock", l.name, l.owner, life.Milliseconds()))
	if n == 1 {
		l.renewed = now
	}
	return n == 1, err
}

// await is hold, for as long as it takes.
func (l *lock) await(ctx context.Context) error {
	for {
		if ok, err := l.hold(ctx); ok || err != nil {
			return err
		}
		if err := clock.Sleep(ctx, alert/10); err != nil {
			return err
		}
	}
}

func (l *lock) drop(ctx context.Context) {
	if !l.renewed.IsZero() {
		_, _ = l.source.run(context.WithoutCancel(ctx), "lock", l.name, l.owner, 0) // It expires anyway.
	}
}
