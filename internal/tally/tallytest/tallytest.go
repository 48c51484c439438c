// Package tallytest has a store in memory, for tests that own time and inject
// failures. Adapters are tested on real servers, in test/countertest.
package tallytest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
)

// ErrDown is the answer of a store that is down.
var ErrDown = errors.New("connection refused")

// State is how a store answers.
type State int

// The states.
const (
	Up   State = iota
	Down       // calls fail at once
	Mute       // flushes are applied, and then wait until the caller gives up
)

// Memory keeps each change as a cell of its own.
type Memory struct {
	mu      sync.Mutex
	state   State
	records map[string]tally.Record
	cells   []tally.Cell
}

// New returns a store and its controls.
func New() (*tally.Store, *Memory) {
	m := &Memory{records: map[string]tally.Record{}}
	return tally.NewStore(m, nil), m
}

// Set changes how the store answers.
func (m *Memory) Set(s State) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.state = s
}

func (m *Memory) do(f func() error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state == Down {
		return ErrDown
	}
	return f()
}

// Claim implements [tally.Backend].
func (m *Memory) Claim(_ context.Context, r tally.Record) (int64, error) {
	err := m.do(func() error {
		r.Next = m.records[r.Name].Next
		m.records[r.Name] = r
		return nil
	})
	return r.Next, err
}

// Apply implements [tally.Backend].
func (m *Memory) Apply(ctx context.Context, r tally.Record, cells []tally.Cell) error {
	var mute bool
	err := m.do(func() error {
		mute = m.state == Mute
		if stored := m.records[r.Name]; stored.Owner != r.Owner {
			return tally.ErrFenced
		} else if stored.Seq < r.Seq {
			m.records[r.Name], m.cells = r, append(m.cells, cells...)
		}
		return nil
	})
	if mute {
		<-ctx.Done()
		return context.Cause(ctx)
	}
	return err
}

// Release implements [tally.Backend].
func (m *Memory) Release(_ context.Context, name string) error {
	return m.do(func() error { delete(m.records, name); return nil })
}

// Forget deletes every record, as another process's sweep would after a long outage.
func (m *Memory) Forget() {
	m.mu.Lock()
	defer m.mu.Unlock()
	clear(m.records)
}

// Sweep does nothing.
func (*Memory) Sweep(context.Context, time.Time) error { return nil }

// Fold does nothing.
func (*Memory) Fold(context.Context, tally.Series) error { return nil }

// Trim implements [tally.Backend].
func (m *Memory) Trim(_ context.Context, name string, last int64) error {
	return m.do(func() error {
		m.cells = slices.DeleteFunc(m.cells, func(c tally.Cell) bool {
			return c.Name == name && 0 < c.Bucket && c.Bucket <= last
		})
		return nil
	})
}

// Read implements [tally.Backend].
func (m *Memory) Read(_ context.Context, s tally.Series, first, last int64, visit func(tally.Cell) error) error {
	return m.do(func() (err error) {
		for _, c := range m.cells {
			if err == nil && c.Series == s && first <= c.Bucket && c.Bucket <= last {
				err = visit(c)
			}
		}
		return err
	})
}

// Reporter holds the sources that are being reported, by kind and name.
type Reporter map[string]heat.Source

// Report implements [heat.Reporter].
func (r Reporter) Report(s heat.Source) (stop func()) {
	r[s.Kind+" "+s.Name] = s
	return func() { delete(r, s.Kind+" "+s.Name) }
}
