package mover

import (
	"cmp"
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
	m.note("")
	var failure error // ends the move all the same
	if move.Forced {
		failure = m.clearByForce(ctx, now, move)
	} else {
		err := m.clearShards(ctx, now, move, now.Change().Shards(), now.Change().Targets())
		if lost, is := errors.AsType[*lostError](err); is {
			return m.recover(ctx, now, move, lost.shards)
		}
		if err != nil {
			return fmt.Errorf("%w; if the shard is gone for good, run heatsink move abort --force %s", err, move.ID)
		}
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	settled, err := m.commitClearing(ctx, move.ID, func(s *placement.State, e *entry) {
		if failure != nil {
			e.Error = strings.TrimPrefix(e.Error+"; "+failure.Error(), "; ")
		}
		if s.Switched {
			e.Warnings = append(e.Warnings, m.vigil.gaps(s.Change().Targets())...)
		}
		switch {
		case e.Error != "":
			e.end(apiv1.MoveFailed)
		case s.Switched:
			e.end(apiv1.MoveDone)
		default:
			e.end(apiv1.MoveAborted)
		}
		*s = placement.State{Revision: s.Revision, Switches: s.Switches, Layout: s.Layout}
	})
	if err != nil {
		return err
	}
	m.endVigil()
	conns, _ := m.dial(ctx, now.Change().Shards())
	_ = raise(ctx, conns, settled) // Every node mends a signpost that is behind.
	return nil
}

// commitClearing is commit for a move whose copies are being deleted.
func (m *Mover) commitClearing(
	ctx context.Context, id string, edit func(*placement.State, *entry),
) (*placement.State, error) {
	return m.commit(ctx, id, func(s *placement.State, e *entry) error {
		if s.Phase != placement.Clearing || s.Move != id {
			return errDeposed
		}
		edit(s, e)
		return nil
	})
}

// clearShards raises some shards' signposts, and deletes the copies on the holders among them.
func (m *Mover) clearShards(ctx context.Context, now *placement.State, move *entry, shards, holders []string) error {
	conns, err := m.dial(ctx, shards)
	if err != nil {
		return err
	}
	// A full shard cannot take the signpost until the copies are gone. Its old one
	// lets no node use them, and a node that reads it learns more from another shard.
	if err := raise(ctx, conns, now); err != nil && !errors.Is(err, errFull) {
		return err
	}
	kept := func() error { return m.kept(ctx, now, move) }
	if err := kept(); err != nil {
		return err
	}
	if err := m.secureTargets(ctx, now, move, conns, holders); err != nil {
		return err
	}
	for _, name := range holders {
		if err := m.purge(conns[name], now, kept); err != nil {
			return err
		}
	}
	for _, c := range conns {
		_ = c.unlink(now.Revision, 0, []string{placement.AcksKey, placement.WrittenKey}) // They expire anyway.
	}
	return nil
}

// secureTargets returns once the holders' old copies are no safer than the new ones.
func (m *Mover) secureTargets(
	ctx context.Context, now *placement.State, move *entry, conns map[string]*conn, holders []string,
) error {
	// A step that is taken again must not make the targets save again.
	proof := fmt.Sprint(now.Switches, holders)
	if !now.Switched || m.secured == proof {
		return nil
	}
	if move.Forced {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, m.backend.Patience())
		defer cancel()
	}
	for name := range arrival(now, move).Runs {
		if err := m.secure(ctx, conns[name], pick(conns, holders), move); err != nil {
			return err
		}
	}
	m.secured = proof
	return nil
}

// clearByForce tries each shard once, and names those that it could not clear.
// Old copies still go only if the new ones are known to be there.
func (m *Mover) clearByForce(ctx context.Context, now *placement.State, move *entry) error {
	var left []string
	for _, name := range now.Change().Targets() {
		needed := slices.AppendSeq([]string{name}, maps.Keys(arrival(now, move).Runs))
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
	watched := new(source) // It knows of no change.
	if s.Phase == placement.Clearing && s.Switched {
		watched = cmp.Or(m.vigil.sources[c.name], watched)
	}
	visit := func(db int, keys []string) error {
		if len(keys) == 0 {
			return nil
		}
		if err := safe(); err != nil {
			return err
		}
		deleted, err := watched.unlinkUnchanged(c, s.Revision, db, keys)
		if s.Phase == placement.Clearing {
			m.update(func(p *progress) { p.Deleted += int64(deleted) })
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
	for {
		if err := c.tryUnlink(now, db, keys); !errors.Is(err, errWatchBroken) {
			return err
		}
	}
}

func (c *conn) tryUnlink(now placement.Revision, db int, keys []string) error {
	if len(keys) == 0 {
		return nil
	}
	_, err := c.try(now.Term(), db, client.NewPipeline("UNLINK", keys))
	if !errors.Is(err, errFull) && !errors.Is(err, errSignpostBehind) {
		return err
	}
	reply, scriptErr := c.do("EVAL", unlinkWhenFull, 1, placement.SignpostKey, now.NextTerm(), db, keys)
	if outcome, _ := reply.Int(); scriptErr != nil || outcome != 0 {
		return err
	}
	c.guarded, c.unguarded = 0, true
	_, err = c.do("UNWATCH") // No EXEC has let go of the keys.
	return err
}
