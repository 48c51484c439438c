// Package tablecounter keeps counters and rollups in an ordered table: Pebble or
// HBase. Use it when the counts outgrow one database server: the rows of a split
// counter are hashed to different regions.
//
// These engines change one row atomically, so a flush takes three steps. It is
// committed as a journal in its writer's row, along with the offset. It is then
// applied row by row, and each row notes that it has it. Last, the journal is
// cleared. Readers can see part of a flush until then. If the writer dies, the
// consumer's successor finishes the journal on starting, and any other open
// counter or rollup within a minute or its Interval, whichever is longer.
package tablecounter

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/internal/tally/journal"
	"github.com/heatsink/heatsink/table"
)

const buckets = 16

// Open returns a store in the table with this name, which it creates, with the
// salt hash:16, if it is missing. Use the table for nothing else.
func Open(ctx context.Context, db *table.DB, name string) (*counter.Store, error) {
	if db == nil {
		return nil, errors.New("tablecounter: the database is nil")
	}
	t, err := db.Open(ctx, name, table.Hash(buckets))
	if errors.Is(err, table.ErrNotFound) {
		t, err = db.Create(ctx, name, table.Hash(buckets))
		if errors.Is(err, table.ErrExists) {
			t, err = db.Open(ctx, name, table.Hash(buckets))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("tablecounter: %w", err)
	}
	return tally.NewStore(journal.New(t), nil), nil
}
