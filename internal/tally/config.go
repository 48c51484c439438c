package tally

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/heat"
)

const (
	maxRows     = 100_000
	maxConsumer = 128
	// A message is never cut, so a buffer can pass its limits by this many rows.
	maxMessageRows = 2000
	// A buffer is also full at this much of keys and values. With the counts and
	// one more message, that fits the 8 MiB of a table's row.
	maxNameBytes = 3 << 20
	// It is also full at this much of sketches.
	maxSketchBytes = 128 << 20
)

// Config is what a Writer needs. Fields that are also options are documented there.
type Config struct {
	Store      *Store
	Kind, Name string // "counter" or "rollup", and which
	Consumer   string
	Interval   time.Duration
	MaxDelay   time.Duration
	MaxRows    int
	Report     heat.Reporter
	// Heat is what Report is given.
	Heat *heat.Tracker
	// Idle, if set, is called by the flushing goroutine when it has caught up,
	// at least once an Interval, and a last time on closing.
	Idle func(ctx context.Context, closing bool)
}

// Check names every invalid field.
func (c Config) Check() error {
	errs := []error{CheckName("the name", c.Name)}
	if BackendOf(c.Store) == nil {
		errs = append(errs, errors.New("there is no store; open one with an adapter such as sqlcounter"))
	}
	if len(c.Consumer) > maxConsumer {
		errs = append(errs, fmt.Errorf("option Consumer has %d bytes; the limit is %d", len(c.Consumer), maxConsumer))
	}
	if c.Interval < time.Millisecond || c.Interval > 24*time.Hour {
		errs = append(errs, fmt.Errorf("option Interval must be from 1ms to 24h, not %v", c.Interval))
	}
	if c.MaxDelay != 0 && c.MaxDelay <= max(c.Interval, 0) {
		errs = append(errs, fmt.Errorf("option MaxDelay must be longer than Interval (%v), not %v",
			c.Interval, c.MaxDelay))
	}
	if c.MaxRows < 1 || c.MaxRows > maxRows {
		errs = append(errs, fmt.Errorf("option MaxRows must be from 1 to %d, not %d", maxRows, c.MaxRows))
	}
	return errors.Join(errs...)
}

// Access describes adds that would have cost some writes, and cost only rows.
func Access(key []byte, writes, rows int) heat.Access {
	return heat.Access{Key: key, Shard: "store", Writes: writes, Saved: writes - rows}
}

// Wrap says whose error err is. It returns nil for nil.
func (c Config) Wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %.80q: %w", c.Kind, c.Name, err)
}

// Size is how much a buffer holds.
type Size struct {
	Rows, NameBytes, SketchBytes int
}

// reaches reports whether s is at least 1/parts of any limit.
func (s Size) reaches(rows, parts int) bool {
	return s.Rows*parts >= rows || s.NameBytes*parts >= maxNameBytes || s.SketchBytes*parts >= maxSketchBytes
}
