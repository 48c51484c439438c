package pebbletable

import (
	"bytes"
	"errors"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// Pebble's compactions cannot drop what has expired, so the upkeep walks the
// table and deletes it. Only the upkeep uses a purge.
type purge struct {
	from []byte    // where the next step starts
	due  time.Time // of the next step
}

const (
	purgeRows = 1 << 15 // looked at in one step
	maxRest   = time.Hour
)

// purgeSome takes one step, if one is due.
func (s *store) purgeSome() error {
	now := time.Now()
	if !s.format.expires || now.Before(s.purge.due) {
		return nil
	}
	it, err := s.pebble.NewIter(&pebble.IterOptions{LowerBound: s.purge.from})
	if err != nil {
		return err
	}
	expired := func(c engine.Cell) bool { return s.format.version(c).Expires < now.UnixMilli() }
	var names engine.Names
	var cells []engine.Cell
	more := it.First()
	for n := 0; more && err == nil && n < purgeRows; n, more = n+1, it.Next() {
		cells, err = engine.DecodeCells(cells[:0], it.Value(), &names)
		if slices.ContainsFunc(cells, expired) {
			err = s.deleteCells(it.Key(), expired)
		}
	}
	if more {
		s.purge.from = bytes.Clone(it.Key())
	} else {
		s.purge = purge{due: now.Add(s.rest())}
	}
	return errors.Join(err, it.Close())
}

// rest is the time between two walks, which keeps expired cells to a small part of the table.
func (s *store) rest() time.Duration {
	rest := maxRest
	for _, f := range s.format.schema.Families {
		if f.TTL > 0 {
			rest = min(rest, f.TTL/8)
		}
	}
	return rest
}

// deleteCells reads the row again, since it may have been written meanwhile.
func (s *store) deleteCells(key []byte, unwanted func(engine.Cell) bool) error {
	s.rows.Lock()
	defer s.rows.Unlock()
	cells, err := s.get(key)
	if err != nil {
		return err
	}
	cells = slices.DeleteFunc(cells, unwanted)
	if len(cells) == 0 {
		return s.pebble.Delete(key, pebble.NoSync)
	}
	return s.pebble.Set(key, engine.AppendCells(nil, cells), pebble.NoSync)
}
