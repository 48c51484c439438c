package mover

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// clear deletes the copies that are not served, and ends the move.
func (m *Mover) clear(ctx context.Context, now *placement.State, move *entry) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	m.update(func(p *progress) { p.Note = "" })
	var failure error // ends the move all the same
	if move.Forced {
		failure = m.clearByForce(ctx, now, move)
	} else {
		failure = m.clearShards(ctx, now, move, now.Change().Shards(), now.Change().Reverse().Sources())
		if failure != nil && !errors.As(failure, new(*lostError)) {
			return fmt.Errorf("%w; if the shard is gone for good, run heatsink move abort --force %s", failure, move.ID)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	var how string
	settled, err := m.commit(ctx, move.ID, func(s *placement.State, e *entry) error {
		if s.Phase != placement.Clearing || s.Move != move.ID {
			return errDeposed
		}
		if failure != nil {
			e.Error = strings.TrimPrefix(e.Error+"; "+failure.Error(), "; ")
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
	conns, _ := m.dial(ctx, now.Change().Shards())
	_ = raise(ctx, conns, settled) // Every node mends a signpost that is behind.
	return nil
}

// clearShards raises some shards' signposts, and deletes the copies on the holders among them.
func (m *Mover) clearShards(ctx context.Context, now *placement.State, move *entry, shards, holders []string) error {
	conns, err := m.dial(ctx, shards)
	if err != nil {
		return err
	}
	// A full shard cannot take the signpost until the copies are gone. Its old one
	// lets no node use them, and a node that reads it learns more from another shard.
	if err := raise(ctx, conns, now); err != nil && !isFull(err) {
		return err
	}
	for _, name := range holders {
		if err := m.purge(conns[name], now, func() error { return kept(conns, move) }); err != nil {
			return err
		}
	}
	for _, c := range conns {
		_ = c.unlink(now.Revision, 0, []string{placement.AcksKey, placement.WrittenKey}) // They expire anyway.
	}
	return nil
}

// clearByForce tries each shard once, and names those that it could not clear.
// Old copies still go only if the new ones are known to be there.
func (m *Mover) clearByForce(ctx context.Context, now *placement.State, move *entry) error {
	var left []string
	for _, name := range now.Change().Reverse().Sources() {
		needed := slices.AppendSeq([]string{name}, maps.Keys(move.Runs))
		if err := m.clearShards(ctx, now, move, needed, []string{name}); err != nil {
			left = append(left, fmt.Sprintf("shard %s may still hold copies, which are not served (%v)", name, err))
		}
	}
	if left == nil {
		return nil
	}
	when := "before"
	if now.Switched {
		when = "after"
	}
	return fmt.Errorf("it was ended by force %s its switch, and %s", when, strings.Join(left, ", and "))
}

// purge deletes a shard's copies that are not served. It asks safe before each page.
func (m *Mover) purge(c *conn, s *placement.State, safe func() error) error {
	visit := func(db int, keys []string) error {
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
	}
	// SWAPDB can put copies in a database that the scan has passed.
	for before := client.Info(nil); ; {
		after, err := c.info("commandstats")
		if err != nil || before != nil && after.Calls("swapdb") == before.Calls("swapdb") {
			return err
		}
		if err := c.leaving(s.Change().Reverse(), visit); err != nil {
			return err
		}
		before = after
	}
}

// unlinkWhenFull does without MULTI, in which a full Redis queues nothing. It gives
// -1 unless the signpost is there and below the revision in ARGV[1].
const unlinkWhenFull = `local found = tonumber(redis.call('HGET', KEYS[1], '` + backend.RevisionField + `'))
if not found or found >= tonumber(ARGV[1]) then return -1 end
redis.call('SELECT', ARGV[2])
for i = 3, #ARGV do redis.call('UNLINK', ARGV[i]) end
return 0`

// unlink deletes keys, unless the shard's signpost has left the revision's term.
func (c *conn) unlink(now placement.Revision, db int, keys []string) error {
	err := c.write(now.Term(), db, client.NewPipeline("UNLINK", keys))
	if !isFull(err) && !errors.Is(err, errSignpostBehind) {
		return err
	}
	reply, scriptErr := c.do("EVAL", unlinkWhenFull, 1, placement.SignpostKey, now.NextTerm(), db, keys)
	if outcome, _ := reply.Int(); scriptErr != nil || outcome != 0 {
		return err
	}
	return nil
}

// copiedField, in a target's signpost, names the last move whose keys all reached it.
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
		mark, err := conns[name].do("HGET", placement.SignpostKey, copiedField)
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
