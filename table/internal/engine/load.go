package engine

import "context"

// MaxWriters bounds the regions that a load writes at once, and so its memory.
const MaxWriters = 4

// Load is a bulk load whose rows have been sorted.
type Load struct {
	// Each calls f in key order for the rows in [from, to), with cells as
	// AppendCells encodes them. Both slices are valid only during the call.
	// It may be called many times, and concurrently.
	Each func(ctx context.Context, from, to []byte, f func(key, cells []byte) error) error
	// Versions says that each cell is a packed [Version], which keeps its time.
	Versions bool
	// Written and Loaded report further rows put in files, and further rows made visible.
	Written, Loaded func(rows int64)
}

// Tally counts rows and reports them in batches.
type Tally struct {
	Report   func(rows int64)
	Rows     int64
	reported int64
}

// Add counts one row.
func (t *Tally) Add() {
	t.Rows++
	if t.Rows-t.reported >= 4096 {
		t.Flush()
	}
}

// Flush reports the rows counted since the last report.
func (t *Tally) Flush() {
	t.Report(t.Rows - t.reported)
	t.reported = t.Rows
}
