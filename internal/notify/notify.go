// Package notify tells webhooks and Alertmanagers of incidents and of people's acts.
//
// The stored incidents and history are its queue. So it holds up nothing else, and the next leader
// posts what this one could not.
package notify

import (
	"context"
	"encoding/json"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// postEvery is Slack's rate limit, and the first wait after a failure.
	postEvery   = time.Second
	maxPostWait = time.Minute
)

// Options connect a Notifier to its node.
type Options struct {
	Store  *state.Store
	Logger *slog.Logger
	// Leads reports whether this node posts for the fleet.
	Leads     func() bool
	Incidents func() []apiv1.Incident
	History   func(apiv1.HistoryQuery) apiv1.History
}

// Settings say who is told.
type Settings struct {
	Webhooks, Alertmanagers []string
	// Dashboard is the URL that links start with.
	Dashboard string
}

// A Notifier posts to each receiver on its own, so that one that is away delays no other.
type Notifier struct {
	opts           Options
	settings       chan Settings
	posted, failed atomic.Uint64
}

// A receiver knows what one URL has been told.
type receiver interface {
	// next returns what to post, or nil. done is called once that needs no more tries.
	next(now time.Time) (body any, done func(context.Context))
}

// New returns a Notifier that tells no one yet.
func New(opts Options) *Notifier { return &Notifier{opts: opts, settings: make(chan Settings, 1)} }

// Configure replaces the settings. Calls must not overlap.
func (n *Notifier) Configure(s Settings) {
	select {
	case <-n.settings:
	default:
	}
	n.settings <- s
}

// Posts counts this node's tries.
func (n *Notifier) Posts() (ok, failed uint64) { return n.posted.Load(), n.failed.Load() }

// Run posts until ctx ends.
func (n *Notifier) Run(ctx context.Context) {
	var posters []func(context.Context)
	for ctx.Err() == nil {
		stop := async.Beside(ctx, posters...)
		select {
		case <-ctx.Done():
		case s := <-n.settings:
			posters = n.postersFor(s)
		}
		stop()
	}
}

func (n *Notifier) postersFor(s Settings) (posters []func(context.Context)) {
	for i, address := range s.Webhooks {
		hook, log := newWebhook(n.opts, address, s.Dashboard), n.opts.Logger.With("webhook", i+1)
		posters = append(posters, func(ctx context.Context) { n.post(ctx, address, hook, log) })
	}
	for i, address := range s.Alertmanagers {
		log := n.opts.Logger.With("alertmanager", i+1)
		manager := &alertmanager{incidents: n.opts.Incidents, dashboard: s.Dashboard}
		posters = append(posters, func(ctx context.Context) { n.post(ctx, alertsURL(address), manager, log) })
	}
	return posters
}

func (n *Notifier) post(ctx context.Context, address string, to receiver, log *slog.Logger) {
	for wait := postEvery; clock.Sleep(ctx, wait) == nil; {
		if !n.opts.Leads() {
			continue
		}
		news, done := to.next(time.Now())
		if news == nil {
			wait = postEvery
			continue
		}
		body, _ := json.Marshal(news) // it came from JSON
		failure := deliver(ctx, address, body)
		switch {
		case failure == nil:
			n.posted.Add(1)
		case ctx.Err() != nil:
			return
		default:
			n.failed.Add(1)
			log.Warn("a post was not taken", "cause", failure.cause, "retry", !failure.final)
			if !failure.final {
				wait = max(min(2*wait, maxPostWait), failure.retryAfter)
				continue
			}
		}
		wait = postEvery
		done(ctx)
	}
}
