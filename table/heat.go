package table

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/table/internal/engine"
)

// Region is a part of a table that one server holds, with the requests it got.
// Each row read or written counts as one; those of bulk loads and snapshot scans do not count.
// On HBase a put or a delete checks its row first, and so counts as a read too.
type Region struct {
	// Start and End bound the stored keys, which begin with the bucket's byte if
	// the table is salted. End is excluded, and an empty bound is open.
	Start, End []byte
	// Server is the region server's address. It is empty on Pebble.
	Server        string
	Reads, Writes uint64
}

// Heat shows how evenly requests fall on a table's regions.
type Heat struct {
	// Regions are in key order.
	Regions []Region
	// Skew is the busiest region's requests over the mean: 1 if they are even,
	// len(Regions) if one region gets them all, and 0 if there were none.
	Skew float64
}

// Heat waits for window and returns the requests made meanwhile, by any program.
// With no window it returns the totals: on HBase since each region was last
// opened, on Pebble since the table was created.
func (t *Table) Heat(ctx context.Context, window time.Duration) (Heat, error) {
	if window < 0 {
		return Heat{}, fmt.Errorf("cannot measure heat over %v", window)
	}
	var before []engine.Region
	if window > 0 {
		var err error
		before, err = t.engine.Regions(ctx)
		if err != nil {
			return Heat{}, tableError(t.name, err)
		}
		if err := clock.Sleep(ctx, window); err != nil {
			return Heat{}, context.Cause(ctx)
		}
	}
	after, err := t.engine.Regions(ctx)
	if err != nil {
		return Heat{}, tableError(t.name, err)
	}
	return heatBetween(before, after), nil
}

func heatBetween(before, after []engine.Region) Heat {
	type identity struct{ start, end, server string }
	earlier := make(map[identity]engine.Region, len(before))
	for _, r := range before {
		earlier[identity{string(r.Start), string(r.End), r.Server}] = r
	}
	var heat Heat
	var total, busiest uint64
	for _, r := range after {
		// A region that split, moved or reopened has started again from zero.
		e := earlier[identity{string(r.Start), string(r.End), r.Server}]
		if e.Reads <= r.Reads && e.Writes <= r.Writes {
			r.Reads, r.Writes = r.Reads-e.Reads, r.Writes-e.Writes
		}
		heat.Regions = append(heat.Regions, Region(r))
		total, busiest = total+r.Reads+r.Writes, max(busiest, r.Reads+r.Writes)
	}
	if total > 0 {
		heat.Skew = float64(busiest) * float64(len(after)) / float64(total)
	}
	return heat
}
