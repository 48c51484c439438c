package mover

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// How often a node reads a signpost: once there is one, during a move, and around its switch.
const (
	calmPoll    = 250 * time.Millisecond
	movingPoll  = 25 * time.Millisecond
	closingPoll = time.Millisecond
)

// followState takes placements from the shared state, and keeps the node enrolled.
func (m *Mover) followState(ctx context.Context) {
	placed, enrolled := m.store.placement.Watch(ctx), m.store.members.Watch(ctx)
	for changed := true; ; {
		if changed {
			if _, err := m.snapshot(); err != nil {
				m.opts.Logger.Error("cannot read the stored placement", "error", err)
			}
		}
		m.enrol(ctx)
		m.dropExcuse(ctx)
		select {
		case <-placed:
			changed = true
		case <-enrolled:
			changed = false
		case <-time.After(time.Second):
			changed = false
		case <-ctx.Done():
			return
		}
	}
}

// followSignposts follows each shard, also those that a reload adds.
func (m *Mover) followSignposts(ctx context.Context) {
	var loops sync.WaitGroup
	defer loops.Wait()
	var followed []*backend.Shard
	for ctx.Err() == nil {
		t := m.backend.Topology()
		for _, sh := range t.Shards {
			if !slices.Contains(followed, sh) {
				loops.Go(func() { m.followSignpost(ctx, sh) })
			}
		}
		followed = t.Shards
		_ = clock.Wait(ctx, t.Replaced)
	}
}

// followSignpost takes placements from a shard, mends its signpost, and answers roll calls.
// None of that needs the shared state. It returns when the shard is removed.
func (m *Mover) followSignpost(ctx context.Context, sh *backend.Shard) {
	var acked ack
	mayBeGuest := m.opts.State.Shared() // in this run or an earlier one
	for first := true; m.backend.Topology().Named(sh.Name()) == sh; first = false {
		if mayBeGuest && m.enrolled.Load() {
			err := dismiss(ctx, sh, func(guest member) bool { return guest.Seat == m.opts.Seat })
			mayBeGuest = err != nil && !errors.As(err, new(*backend.RefusalError))
		}
		t := m.backend.Topology()
		// A single Redis has no signpost. The shared state will tell of a first move.
		if first || t.Placement.Revision > 0 || m.opts.State.Trouble() != nil {
			found, err := sh.ReadSignpost(ctx)
			t = m.backend.Topology()
			if err == nil && found < t.Placement.Revision {
				err = sh.RaiseSignpost(ctx, t.Placement)
			}
			if err == nil && !t.Placement.Closing() {
				m.vouchForGuests(ctx, sh)
			}
			if err == nil && t.Placement.BeforeSwitch() {
				err = m.acknowledge(ctx, sh, t, &acked)
			}
			refused := errors.As(err, new(*backend.RefusalError))
			if first && refused && m.opts.State.Shared() && t.Placement.Revision.Term() == 0 {
				m.Excuse(ctx) // while etcd answers
			}
			if err != nil && ctx.Err() == nil {
				m.opts.Logger.Debug("cannot follow a shard's signpost", "shard", sh.Name(), "error", err)
			}
		}
		wait := calmPoll
		if t.Placement.Closing() {
			wait = closingPoll
		} else if t.Placement.BeforeSwitch() {
			wait = movingPoll
		}
		if clock.SleepOr(ctx, wait, t.Replaced) != nil {
			return
		}
	}
}

// An ack is a node's last word to a shard.
type ack struct {
	of *placement.State
	// text is empty if the shard is not a source.
	text string
	at   time.Time
}

// keptFor is the TTL in seconds of what a move leaves on a source, should its mover never return.
const keptFor = "86400"

// acknowledge tells a source that no request is on its way there which t forbids.
func (m *Mover) acknowledge(ctx context.Context, sh *backend.Shard, t *backend.Topology, last *ack) error {
	if s := t.Placement; last.of != s {
		*last = ack{of: s}
		if slices.Contains(s.Change().Sources(), sh.Name()) {
			last.text = strconv.FormatInt(int64(s.Revision), 10)
			if objection := m.lacks(s.Copies.Shards()); objection != nil {
				last.text += " " + objection.Error()
			}
		}
	}
	if last.text == "" || time.Since(last.at) < movingPoll {
		return nil
	}
	if err := sh.Drain(ctx, t); err != nil {
		return err
	}
	p := &client.Pipeline{}
	written := sh.TakeWritten()
	if len(written) > 0 {
		// The mover must not hear of a key before the write has happened.
		if err := sh.Drain(ctx, t); err != nil {
			return err
		}
		for keys := range slices.Chunk(written, pageKeys) {
			p.Add("SADD", placement.WrittenKey, keys)
		}
		p.Add("EXPIRE", placement.WrittenKey, keptFor)
		if _, err := sh.Ask(ctx, p.Wire(), p.Len()); err != nil {
			sh.ReturnWritten(written)
			return err
		}
	}
	p = &client.Pipeline{}
	p.Add("HSET", placement.AcksKey, m.opts.ID, strings.TrimSpace(last.text+" "+sh.Objection(t)))
	p.Add("EXPIRE", placement.AcksKey, "60")
	_, err := sh.Ask(ctx, p.Wire(), p.Len())
	if err == nil {
		last.at = time.Now()
	}
	return err
}
