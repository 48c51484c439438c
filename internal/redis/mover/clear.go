package mover

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// clear deletes the copies that are not served, and ends the move.
func (m *Mover) clear(ctx context.Context, now *placement.State, move *entry) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	change := now.Change()
	conns, err := m.dial(ctx, change.Shards())
	if err != nil {
		return err
	}
	m.update(func(p *progress) { p.Note = "" })
	// A full shard cannot take the fence until the copies are gone. Its old one
	// lets no node use them, and a node that reads it learns more from another shard.
	if err = raise(ctx, conns, now); err == nil || isFull(err) {
		err = m.purge(conns, now, func() error { return kept(conns, move) })
	}
	var lost *lostError
	if err != nil && !errors.As(err, &lost) {
		return err
	}
	for _, c := range conns {
		_ = c.unlink(now.Revision, 0, []string{placement.AcksKey, placement.WrittenKey}) // They expire anyway.
	}
	var how string
	settled, err := m.commit(ctx, move.ID, func(s *placement.State, e *entry) error {
		if s.Phase != placement.Clearing || s.Move != move.ID {
			return errDeposed
		}
		if lost != nil {
			e.Error = lost.Error()
		}
		switch {
		case e.Error != "":
			how = apiv1.MoveFailed
		case s.Switched:
			how = apiv1.MoveDone
		default:
			how = apiv1.MoveAborted
		}
		e.end(how)
		*s = placement.State{Revision: s.Revision, Switches: s.Switches, Layout: s.Layout}
		return nil
	})
	if err != nil {
		return err
	}
	m.opts.Logger.Info("a move ended", "move", move.ID, "state", how)
	_ = raise(ctx, conns, settled) // Every node mends a fence that is behind.
	return nil
}

// purge deletes the copies that are not served. It asks safe before each page.
func (m *Mover) purge(conns map[string]*conn, s *placement.State, safe func() error) error {
	copies := s.Change().Reverse()
	for _, name := range copies.Sources() {
		c := conns[name]
		err := c.leaving(copies, func(db int, keys []string) error {
			if len(keys) == 0 {
				return nil
			}
			if err := safe(); err != nil {
				return err
			}
			err := c.unlink(s.Revision, db, keys)
			if err == nil && s.Phase == placement.Clearing {
				m.update(func(p *progress) { p.Deleted += int64(len(keys)) })
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// unlinkWhenFull does without MULTI, in which a full Redis queues nothing. It gives
// -1 unless the fence is there and below the revision in ARGV[1].
const unlinkWhenFull = `local found = tonumber(redis.call('HGET', KEYS[1], '` + backend.RevisionField + `'))
if not found or found >= tonumber(ARGV[1]) then return -1 end
redis.call('SELECT', ARGV[2])
for i = 3, #ARGV do redis.call('UNLINK', ARGV[i]) end
return 0`

// unlink deletes keys, unless the shard's fence has left the revision's term.
func (c *conn) unlink(now placement.Revision, db int, keys []string) error {
	p := &pipeline{}
	p.add(append([]string{"UNLINK"}, keys...)...)
	err := c.write(now.Term(), db, p)
	if !isFull(err) && !errors.Is(err, errFenceBehind) {
		return err
	}
	script := []string{"EVAL", unlinkWhenFull, "1", placement.FenceKey, strconv.FormatInt(int64(now.NextTerm()), 10), strconv.Itoa(db)}
	reply, scriptErr := c.do(append(script, keys...)...)
	if outcome, _ := reply.Int(); scriptErr != nil || outcome != 0 {
		return err
	}
	return nil
}

// copiedField, in a target's fence, names the last move whose keys all reached it.
const copiedField = "copied"

// A lostError means that a target has come back without the keys that it was given.
type lostError struct{ shard string }

func (e *lostError) Error() string {
	return fmt.Sprintf("shard %s restarted without its keys after the switch; it serves them all the same, "+
		"and the old copies that were not yet deleted are left where they were", e.shard)
}

// kept makes sure that the old copies are not the only ones.
func kept(conns map[string]*conn, move *entry) error {
	for name, run := range move.Runs {
		mark, err := conns[name].do("HGET", placement.FenceKey, copiedField)
		if err != nil {
			return err
		}
		if string(mark.Bytes()) == move.ID {
			continue
		}
		// Without a restart, it is a client's FLUSH that took the mark.
		about, err := conns[name].info("server")
		if err != nil {
			return err
		}
		if about["run_id"] != run {
			return &lostError{name}
		}
	}
	return nil
}
