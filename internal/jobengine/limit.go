package jobengine

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/jobs"
)

// wireLease is how long a job fetched on the wire keeps its slot with no heartbeat
// to go by. Sidekiq gives a silent process as long.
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

func limitWords(r *jobs.Rule, gate string) words {
	var interval float64
	if r.Rate > 0 {
		interval = 1000 / r.Rate
	}
	return words{}.and(gate, r.ID, interval, r.Concurrency, ahead(r))
}

// start reports whether a limit lets a job start now. If so the job has used its
// turn, and holds a slot under the lease, or on the wire under its ID.
func (e *Engine) start(ctx context.Context, r *jobs.Rule, j jobs.Job, id, lease string, life time.Duration) (bool, error) {
	defer nudge(e.released)
	if e.rules.Load().shellOf(j.Tenant) != nil {
		return false, nil // Its turn takes it to the shell.
	}
	n, err := number(e.source.run(ctx, "start", limitWords(r, binFor(r, "", j).gate()), id, lease, life.Milliseconds()))
	return n == 1, err
}

// A worker is a Sidekiq process, as of its last heartbeat.
type worker struct {
	id     string
	beat   time.Time
	quiet  bool
	queues []string
}

// workers returns the live ones.
func (e *Engine) workers(ctx context.Context, on *server) ([]worker, error) {
	ids, err := list(on.do(ctx, "SMEMBERS", e.keys.app+"processes"))
	if err != nil {
		return nil, err
	}
	var all []worker
	for _, id := range ids {
		f, err := list(on.do(ctx, "HMGET", e.keys.app+string(id), "info", "beat", "quiet"))
		if err != nil {
			return nil, err
		}
		if len(f) < 3 || f[0] == nil {
			continue
		}
		beat, _ := strconv.ParseFloat(string(f[1]), 64)
		w := worker{id: string(id), beat: time.UnixMilli(int64(beat * 1000)), quiet: string(f[2]) == "true"}
		for _, queue := range gjson.GetBytes(f[0], "queues").Array() {
			w.queues = append(w.queues, queue.Str)
		}
		all = append(all, w)
	}
	return all, nil
}

// work returns the jobs that the workers were running, by ID.
func (e *Engine) work(ctx context.Context, on *server, workers []worker) (map[string]Location, error) {
	running := map[string]Location{}
	for _, w := range workers {
		for _, suffix := range []string{":work", ":workers"} { // The latter before Sidekiq 7.
			threads, err := list(on.do(ctx, "HVALS", e.keys.app+w.id+suffix))
			if err != nil {
				return nil, err
			}
			for _, thread := range threads {
				payload := []byte(gjson.GetBytes(thread, "payload").String())
				if j, ok := e.reader.Parse(payload); ok {
					j.Queue = gjson.GetBytes(thread, "queue").Str
					running[passID(j.ID, payload)] = Location{State: Running, Job: j, Payload: payload}
				}
			}
		}
	}
	return running, nil
}

// Running returns the jobs that Sidekiq's workers had at their last heartbeats.
func (e *Engine) Running(ctx context.Context) ([]jobs.Job, error) {
	workers, err := e.workers(ctx, e.source)
	if err != nil {
		return nil, err
	}
	work, err := e.work(ctx, e.source, workers)
	running := make([]jobs.Job, 0, len(work))
	for _, l := range work {
		running = append(running, l.Job)
	}
	return running, err
}

// followHeartbeats frees the slots of jobs fetched on the wire. Sidekiq never says
// that a job has ended, so one counts as running until every live process has sent
// a later heartbeat without it.
func (e *Engine) followHeartbeats(ctx context.Context) (time.Duration, error) {
	slots, err := list(e.source.do(ctx, "ZRANGE", e.keys.own+"running", 0, 9999, "WITHSCORES"))
	if len(slots) == 0 {
		return idle, err
	}
	workers, err := e.workers(ctx, e.source)
	if err != nil {
		return idle, err
	}
	running, err := e.work(ctx, e.source, workers)
	if err != nil {
		return idle, err
	}
	for slot := range slices.Chunk(slots, 2) {
		gate, id, _ := strings.Cut(string(slot[0]), " ")
		ms, _ := strconv.ParseFloat(string(slot[1]), 64)
		// A heartbeat lists its work a moment before it reads the clock.
		started := time.UnixMilli(int64(ms)).Add(time.Second / 2)
		unheard := len(workers) == 0 || slices.ContainsFunc(workers, func(w worker) bool { return w.beat.Before(started) })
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
	n, err := number(e.source.run(ctx, "lease", gate, holder, life.Milliseconds()))
	if life == 0 {
		nudge(e.released)
	}
	return n == 1, err
}
