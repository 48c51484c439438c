package jobengine

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/jobs"
)

// A replay tells the fleet of itself this often, and counts as dead after replayLife.
const replayBeat, replayLife = 200 * time.Millisecond, 3 * time.Second

// ErrStopped is matched by the error of a replay that someone has stopped.
var ErrStopped = errors.New("stopped")

// Replaying is a replay that is under way on some node. It is kept in the jobs' Redis as JSON.
type Replaying struct {
	ID, Actor string
	Filter    Filter
	Progress
	Beat int64 // changes while it lives
}

// Covers reports whether a group's jobs are among those of the replay.
func (r Replaying) Covers(g Group) bool {
	return selects(r.Filter, g.State, g.Rule, jobs.Job{Class: g.Class, Tenant: g.Tenant, Queue: g.Queue})
}

// Replays lists the fleet's replays.
func (e *Engine) Replays(ctx context.Context) ([]Replaying, error) {
	records, err := client.List(e.source.ask(ctx, "replays"))
	var all []Replaying
	for _, record := range records {
		var r Replaying
		if json.Unmarshal(record, &r) == nil {
			all = append(all, r)
		}
	}
	slices.SortFunc(all, func(a, b Replaying) int { return cmp.Compare(a.ID, b.ID) })
	return all, err
}

// StopReplay has a replay on any node stop within a moment. It reports false if none has the ID.
func (e *Engine) StopReplay(ctx context.Context, id, actor string) (bool, error) {
	n, err := client.Int(e.source.ask(ctx, "stop", id, cmp.Or(actor, "someone")))
	return n == 1, err
}

// alone runs a task as the only replay of its jobs, which others can watch and stop.
// Two at once would double the pace, and each would count a part.
func (t *task) alone(ctx context.Context, actor string, f Filter, work func(context.Context) error) error {
	me := Replaying{ID: strings.ToLower(rand.Text()[:8]), Actor: actor, Filter: f}
	// Failing that, the record expires.
	defer func() { _, _ = t.source.run(context.WithoutCancel(ctx), "replay", me.ID, 0, "") }()
	if err := t.awaitRivals(ctx, &me); err != nil {
		return err
	}
	t.latest.Store(&Progress{Total: me.Total})

	working, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	endBeats := async.Beside(working, func(ctx context.Context) {
		for range clock.Ticks(ctx, replayBeat) {
			me.Progress = *t.latest.Load()
			if by, _ := t.beat(ctx, &me); by != "" { // If Redis fails, so does the work.
				stop(fmt.Errorf("%w by %s", ErrStopped, by))
			}
		}
	})
	defer endBeats()
	err := work(working)
	if why := context.Cause(working); err != nil && errors.Is(why, ErrStopped) {
		return why
	}
	return err
}

// awaitRivals refuses if another replay of the same jobs is alive, and outwaits one whose node has died.
func (t *task) awaitRivals(ctx context.Context, me *Replaying) error {
	stocks, _ := t.stocks(ctx, me.Filter) // The work meets the same error.
	me.Total = total(stocks)
	for beats := map[string]int64{}; ; {
		// Of two that start together, at least one sees the other.
		if _, err := t.beat(ctx, me); err != nil {
			return err
		}
		rivals, err := t.Replays(ctx)
		rivals = slices.DeleteFunc(rivals, func(r Replaying) bool {
			shared := func(s stock) bool { return selects(r.Filter, s.state, s.rule, s.job) }
			return r.ID == me.ID || !slices.ContainsFunc(stocks, shared)
		})
		if err != nil || len(rivals) == 0 {
			return err
		}
		for _, r := range rivals {
			// One that has yet to move a job may be waiting here too. Then the lower ID goes first.
			if before, seen := beats[r.ID]; seen && before != r.Beat && (r.Done > 0 || r.ID < me.ID) {
				return refuse("%s is replaying these jobs already, and has done %d of %d",
					cmp.Or(r.Actor, "someone"), r.Done, r.Total)
			}
			beats[r.ID] = r.Beat
		}
		if err := clock.Sleep(ctx, replayBeat); err != nil {
			return err
		}
	}
}

// beat renews a replay's record, and returns who has asked it to stop, if anyone has.
func (t *task) beat(ctx context.Context, me *Replaying) (stoppedBy string, _ error) {
	me.Beat++
	record, _ := json.Marshal(me) // It has only text and numbers.
	reply, err := t.source.ask(ctx, "replay", me.ID, replayLife.Milliseconds(), record)
	return string(reply.Bytes()), err
}
