package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/intervention"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/internal/redis/client"
)

// A ledger keeps the node's job rules and the copy in the jobs' Redis alike. So rules hold on a
// node that has lost its data, or that shares that Redis but no etcd with the others.
type ledger struct {
	env     feature.Env
	engine  *jobengine.Engine
	changed chan struct{}
	active  atomic.Pointer[[]apiv1.Intervention]
	over    atomic.Pointer[map[string]bool] // the rules that are known to have ended
	// recheck means that over may be out of date.
	recheck atomic.Bool

	// consulted means that Redis has shown the copy, or has refused to.
	consulted atomic.Bool

	reconciling *semaphore.Weighted // guards shared
	shared      jobengine.Ledger
}

const (
	ledgerEvery = 500 * time.Millisecond
	// ledgerWait bounds how long a silent Redis or etcd delays the node's start.
	ledgerWait = 2 * time.Second
)

func newLedger(env feature.Env) *ledger {
	l := &ledger{env: env, changed: make(chan struct{}, 1), reconciling: semaphore.NewWeighted(1)}
	l.over.Store(new(map[string]bool))
	return l
}

// follow is told of the rules in force, and does not block.
func (l *ledger) follow(active []apiv1.Intervention) {
	l.active.Store(&active)
	clock.Nudge(l.changed)
}

func (l *ledger) ended(id string) bool {
	over := (*l.over.Load())[id]
	if !over {
		l.recheck.Store(true)
	}
	return over
}

// start takes up the rules before the node serves a worker, and from then on.
func (l *ledger) start(ctx context.Context, engine *jobengine.Engine) {
	l.engine = engine
	first, cancel := context.WithTimeout(ctx, ledgerWait)
	defer cancel()
	_ = l.reconcile(first) // The loop tries again, and logs.
	l.env.Life.Go(func(ctx context.Context) {
		for failing := false; ctx.Err() == nil; {
			err := l.reconcile(ctx)
			if err != nil && !failing && ctx.Err() == nil {
				l.env.Log.Warn("cannot compare the job rules with the copy in the jobs' Redis", "error", err)
			}
			failing = err != nil
			_ = clock.SleepOr(ctx, ledgerEvery, l.changed)
		}
	})
}

// catchUp is for a node that started without Redis. Its workers may be back before the loop is.
func (l *ledger) catchUp(ctx context.Context) {
	if l.consulted.Load() || l.reconciling.Acquire(ctx, 1) != nil {
		return
	}
	defer l.reconciling.Release(1)
	if !l.consulted.Load() {
		_ = l.compare(ctx) // If Redis fails, so will the worker's pop.
	}
}

func (l *ledger) reconcile(ctx context.Context) error {
	if err := l.reconciling.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.reconciling.Release(1)
	return l.compare(ctx)
}

func (l *ledger) compare(ctx context.Context) (err error) {
	l.shared, err = l.engine.ReadLedger(ctx, l.shared)
	if err == nil || client.HasCode(err, "NOPERM", "WRONGTYPE", "ERR") {
		defer l.consulted.Store(true)
	}
	if err != nil {
		return err
	}
	changes := jobengine.Ledger{Rules: map[string]string{}, Ended: map[string]bool{}}
	foreign := maps.Clone(l.shared.Rules)
	for _, iv := range *l.active.Load() {
		delete(foreign, iv.ID)
		switch {
		case l.shared.Ended[iv.ID]:
			err = errors.Join(err, l.env.Interventions.Drop(ctx, iv.ID))
		case l.shared.Rules[iv.ID] == "":
			record, _ := json.Marshal(iv) // It came from JSON.
			changes.Rules[iv.ID] = string(record)
		}
	}
	for _, iv := range newestFirst(foreign) {
		failure := l.env.Interventions.Adopt(ctx, iv)
		if errors.Is(failure, intervention.ErrEnded) {
			changes.Ended[iv.ID] = true
		} else if failure != nil {
			err = errors.Join(err, failure)
			break
		}
	}
	if l.recheck.Swap(false) {
		over := l.env.Interventions.Ended()
		maps.Copy(over, l.shared.Ended)
		l.over.Store(&over)
	}
	return errors.Join(err, l.engine.AmendLedger(ctx, changes))
}

// newestFirst reads rules in the order in which to adopt them, so that one that was replaced is never in force.
func newestFirst(records map[string]string) (rules []apiv1.Intervention) {
	for id, record := range records {
		var iv apiv1.Intervention
		// A later version may know what the others are.
		if json.Unmarshal([]byte(record), &iv) == nil && iv.ID == id && slices.Contains(jobrule.Kinds(), iv.Kind) {
			rules = append(rules, iv)
		}
	}
	slices.SortFunc(rules, func(a, b apiv1.Intervention) int { return b.CreatedAt.Compare(a.CreatedAt) })
	return rules
}
