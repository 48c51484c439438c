// Package tally is what packages counter and rollup share: the seam to their
// adapters, and the writer that flushes a buffer through it exactly once.
package tally

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"github.com/heatsink/heatsink/internal/hll"
)

// Limits on what names a cell, which keep it within MySQL's index.
const (
	MaxKey   = 512
	MaxValue = 256
)

// Retention is how long the record of a writer with no consumer name outlives its last flush.
const Retention = 7 * 24 * time.Hour

// ErrFenced means that the writer's record is not as the writer left it.
var ErrFenced = errors.New("another process has taken over this consumer, or the store has lost its last flush")

// Series is the cells that one read covers.
type Series struct {
	Name, Key, Dimension string
}

// Cell is one stored row, or a change to it. Count and Sum wrap as int64 does.
//
// A counter is the cells of bucket 0, one Value for each row that it is split
// over. A rollup's Bucket is a Unix time above 0.
type Cell struct {
	Series
	Bucket int64
	Value  string

	Count, Sum int64
	Visitors   *hll.Sketch // nil if none; a change that has one has a Count above 0
}

// SetVisitors decodes a stored sketch, of which there may be none.
func (c *Cell) SetVisitors(stored []byte) (err error) {
	c.Visitors = nil
	if len(stored) > 0 {
		c.Visitors, err = hll.Decode(stored)
	}
	return c.Blame(err)
}

// Blame says which stored row err is about. It returns nil for nil.
func (c *Cell) Blame(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the row for key %q, dimension %q, bucket %d and value %q: %w",
		c.Key, c.Dimension, c.Bucket, c.Value, err)
}

// Compare orders cells by their place. Writers that lock in this order cannot deadlock.
func Compare(a, b Cell) int {
	return cmp.Or(cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Dimension, b.Dimension),
		cmp.Compare(a.Bucket, b.Bucket), cmp.Compare(a.Value, b.Value))
}

// Record is all that a store keeps about a writer, however much it has written.
type Record struct {
	Name string
	// Owner is random, and new with each claim.
	Owner int64
	// Seq counts the owner's flushes.
	Seq int64
	// Next is the offset that a consumer reads next.
	Next int64
	// Expires is the Unix time after which the record may be swept, or 0 for never.
	Expires int64
}

// Backend is an adapter. A call that fails may have taken effect, or may yet,
// so each is safe to arrive late, and all but Claim are safe to repeat.
type Backend interface {
	// Claim makes r.Owner the owner of the record r.Name, at Seq 0, and returns
	// its Next. It changes nothing if r.Owner is the owner already. A client must not
	// resend it: the first copy could arrive after a takeover, and undo that.
	Claim(ctx context.Context, r Record) (next int64, err error)
	// Apply adds cells, which are sorted and distinct, and stores r: all or
	// nothing, though sketches may be merged early. It does so if the stored record
	// has r's Owner and the Seq before r's, succeeds at once if it has r's Seq, and
	// otherwise returns ErrFenced.
	Apply(ctx context.Context, r Record, cells []Cell) error
	// Release deletes the record of a writer whose flushes have all succeeded.
	Release(ctx context.Context, name string) error
	// Sweep tidies up after writers that crashed.
	Sweep(ctx context.Context, now time.Time) error
	// Fold moves a counter's other rows into the one with the empty Value, if it
	// can do so without a reader seeing another total.
	Fold(ctx context.Context, s Series) error
	// Trim deletes the cells of every series of a name with 0 < Bucket <= last.
	Trim(ctx context.Context, name string, last int64) error
	// Read visits the cells with first <= Bucket <= last, in any order.
	Read(ctx context.Context, s Series, first, last int64, visit func(Cell) error) error
}

// Store keeps a Backend's methods out of the public API.
type Store struct {
	backend Backend
	close   func() error
}

// NewStore wraps a backend. If closer is not nil, it releases what the adapter opened.
func NewStore(b Backend, closer func() error) *Store { return &Store{backend: b, close: closer} }

// BackendOf returns what a store wraps, or nil for none.
func BackendOf(s *Store) Backend {
	if s == nil {
		return nil
	}
	return s.backend
}

// Close releases what the adapter opened, but no connection that it was given.
// Close the store's counters and rollups first.
func (s *Store) Close() error {
	if s.close == nil {
		return nil
	}
	return s.close()
}

var validName = regexp.MustCompile(`^[\w.-]{1,64}$`)

// CheckName checks a name that the programmer chose.
func CheckName(what, name string) error {
	if !validName.MatchString(name) {
		return fmt.Errorf("%s must be 1 to 64 letters, digits, '_', '.' and '-', not %.80q", what, name)
	}
	return nil
}

// CheckKey checks a key, which may hold any bytes.
func CheckKey(key string) error {
	if len(key) > MaxKey {
		return fmt.Errorf("the key %.40q... has %d bytes; the limit is %d", key, len(key), MaxKey)
	}
	return nil
}
