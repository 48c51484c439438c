package jobengine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// wireLease is how long a job fetched on the wire keeps its slot with no heartbeat
// to go by.
const wireLease = time.Minute

// passID names a job to its limit. Middleware re-encodes payloads, so their bytes
// are the last resort.
func passID(id string, payload []byte) string {
	if id != "" {
		return id
	}
	sum := sha256.Sum256(payload)
	return hex.EncodeToString(sum[:12])
}

// ahead is how many jobs may have left a rate's gate without having started.
func ahead(r *jobs.Rule) int { return max(1, int(math.Ceil(r.Rate/4))) }

func limitArgs(r *jobs.Rule, gate string) client.Args {
	var interval float64
	if r.Rate > 0 {
		interval = 1000 / r.Rate
	}
	return client.Args{}.And(gate, r.ID, interval, r.Concurrency, ahead(r))
}

// start reports whether a limit lets a job start now. If so the job has used its
// turn, and holds a slot under the lease, or on the wire under its ID.
func (e *Engine) start(
	ctx context.Context, r *jobs.Rule, j jobs.Job, id, lease string, life time.Duration,
) (bool, error) {
	defer clock.Nudge(e.released)
	if e.rules.Load().shellOf(j.Tenant) != nil {
		return false, nil // Its turn takes it to the shell.
	}
	limit := limitArgs(e.paced(r), binFor(r, "", j).gate())
	n, err := client.Int(e.source.run(ctx, "start", limit, id, lease, life.Milliseconds()))
	return n == 1, err
}

// work returns the live workers, and the jobs that they had at their last heartbeats by passID.
func (e *Engine) work(ctx context.Context) ([]Worker, map[string]Location, error) {
	workers, err := e.lists.Workers(ctx, e.source)
	if err != nil {
		return nil, nil, err
	}
	work, err := e.lists.Running(ctx, e.source, workers)
	running := make(map[string]Location, len(work))
	for _, l := range work {
		running[passID(l.Job.ID, l.Payload)] = l
	}
	return workers, running, err
}

// Taken returns the jobs that a ListSystem's workers had at their last heartbeats: running, or prefetched.
func (e *Engine) Taken(ctx context.Context) ([]Location, error) {
	if e.lists == nil {
		return nil, nil
	}
	_, work, err := e.work(ctx)
	return slices.Collect(maps.Values(work)), err
}

// followHeartbeats frees the slots of jobs fetched on the wire. A worker never says
// that a job has ended, so one counts as running until every live process has sent
// a later heartbeat without it.
func (e *Engine) followHeartbeats(ctx context.Context) (time.Duration, error) {
	slots, err := client.List(e.source.Ask(ctx, "ZRANGE", e.keys.own+"running", 0, 9999, "WITHSCORES"))
	if len(slots) == 0 {
		return idle, err
	}
	workers, running, err := e.work(ctx)
	if err != nil {
		return idle, err
	}
	for slot := range slices.Chunk(slots, 2) {
		gate, id, _ := strings.Cut(string(slot[0]), " ")
		ms, _ := strconv.ParseFloat(string(slot[1]), 64)
		// A heartbeat lists its work a moment before it reads the clock.
		started := time.UnixMilli(int64(ms)).Add(time.Second / 2)
		behind := func(w Worker) bool { return w.Beat.Before(started) }
		unheard := len(workers) == 0 || slices.ContainsFunc(workers, behind)
		var life time.Duration
		if _, ok := running[id]; ok {
			life = wireLease
		} else if unheard && time.Since(started) < wireLease {
			continue
		}
		if _, err := e.lease(ctx, gate, id, life); err != nil {
			return idle, err
		}
	}
	return idle, nil
}

// lease renews a slot, or with no life frees it, and reports whether it was held.
func (e *Engine) lease(ctx context.Context, gate, holder string, life time.Duration) (bool, error) {
	n, err := client.Int(e.source.run(ctx, "lease", gate, holder, life.Milliseconds()))
	if life == 0 {
		clock.Nudge(e.released)
	}
	return n == 1, err
}
