package mover

import (
	"errors"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/placement"
)

// A hold stops only the nodes. A program that is connected to a source can still write a key after its last
// copy, and the old copy is then the only one with that write. So the sources stay watched until the move
// ends, and such a copy is left where it is. It opens an incident, as any key on the wrong shard does.

// A vigil is the sources of a move that this node has switched.
type vigil struct {
	sources map[string]*source
	stop    func() // closes their links
}

func (m *Mover) beginVigil(sources []*source, stop func()) {
	m.vigil = vigil{map[string]*source{}, stop}
	for _, s := range sources {
		m.vigil.sources[s.name] = s
		s.lookout.deleting.Store(true)
		if s.tracked && s.lookout.watcher != nil {
			s.lookout.watcher.link.Close() // MONITOR would only slow the deletion.
		}
	}
}

func (m *Mover) endVigil() {
	if m.vigil.stop != nil {
		m.vigil.stop()
	}
	m.vigil = vigil{}
}

// gaps words a warning for each source whose old copies may have been deleted with a write unseen.
func (v vigil) gaps(holders []string) (warnings []string) {
	for _, name := range holders {
		if s := v.sources[name]; s == nil || s.missed {
			warnings = append(warnings, "shard "+name+" was not watched all the way from the switch to the last "+
				"deletion, so if a program wrote the keys straight to it meanwhile, those writes are lost")
		}
	}
	return warnings
}

// watchKeys bounds one WATCH, whose cost grows with the square of its keys.
const watchKeys = 128

// unlinkUnchanged deletes those of some old copies that have not changed, and counts them. c leads to the source.
func (s *source) unlinkUnchanged(c *conn, now placement.Revision, db int, keys []string) (deleted int, _ error) {
	for len(keys) > 0 {
		n := min(len(keys), watchKeys)
		via, err := s.guard(c, db, s.unchanged(keys[:n]))
		if err != nil {
			return deleted, err
		}
		batch := s.unchanged(keys[:n])
		switch err := via.tryUnlink(now, db, batch); {
		case err == nil:
			keys, deleted = keys[n:], deleted+len(batch)
		case !errors.Is(err, errWatchBroken):
			return deleted, err
		case len(batch) > 0:
			// On Redis 6, a key that has expired breaks every WATCH until something looks it up.
			_, _ = via.doIn(db, "EXISTS", batch) // If the link has failed, the next round says so.
		}
		s.missed = s.missed || via.unguarded
	}
	return deleted, nil
}

// guard puts keys under WATCH, and returns the link that has them. By then the source
// knows of each earlier write to them, and a later one fails that link's next transaction.
func (s *source) guard(c *conn, db int, keys []string) (*conn, error) {
	if len(keys) == 0 {
		return c, nil
	}
	if waiting, _ := s.backlog(); s.tracker == nil || s.tracker.link.Failed() || waiting == maxChanged {
		s.missed = true
		return c, nil
	}
	if s.tracked {
		c = s.tracker // It is not told of its own deletions.
	}
	if _, err := c.doIn(db, "WATCH", keys); err != nil {
		return nil, err
	}
	_, err := s.tracker.do("PING")
	return c, err
}

// unchanged returns the keys that are not known to have been written since their last copy.
func (s *source) unchanged(keys []string) []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(keys), func(key string) bool {
		_, changed := s.changed[key]
		return changed && !placement.IsOwnKey([]byte(key))
	})
}
