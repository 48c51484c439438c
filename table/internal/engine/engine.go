// Package engine is the seam between package table and its adapters. An engine
// sees stored keys, salt byte included, and only input that table has checked.
package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"
)

// The errors that package table exports.
var (
	ErrNotFound = errors.New("not found")
	ErrExists   = errors.New("already exists")
)

// ErrClosed is the answer to any call after Close.
var ErrClosed = errors.New("the database is closed")

// ErrUnknown marks a write that was sent and never answered.
var ErrUnknown = errors.New("the last write got no answer and may have been applied")

// Engine holds tables and their snapshots.
type Engine interface {
	// Create makes a table whose regions meet at splits, which are sorted and distinct.
	Create(ctx context.Context, name, salt string, splits [][]byte, schema Schema) error
	Open(ctx context.Context, name string) (Table, error)
	Tables(ctx context.Context) ([]string, error)
	Drop(ctx context.Context, name string) error

	CreateSnapshot(ctx context.Context, name, table string, ttl time.Duration) error
	// Snapshots includes those that have expired but are still stored.
	Snapshots(ctx context.Context) ([]SnapshotInfo, error)
	OpenSnapshot(ctx context.Context, name string) (Snapshot, error)
	DeleteSnapshot(ctx context.Context, name string) error

	Close() error
}

// Source is what a scan reads: a table or a snapshot.
type Source interface {
	// Salt is the stored scheme, or empty if none was ever recorded.
	Salt() string
	Schema() *Schema
	// Splits returns the stored keys at which regions meet, in order.
	Splits(ctx context.Context) ([][]byte, error)
	Scan(Span) Cursor
}

// Table is one ordered table. Each row changes atomically.
type Table interface {
	Source
	SetSalt(ctx context.Context, salt string) error
	// Write puts rows in order, or deletes them if they have no cells; one call does not do both.
	// Cells are sorted and distinct, and have their shortest names.
	Write(ctx context.Context, rows []Row) error
	// Get returns no cells for a missing row.
	Get(ctx context.Context, key []byte) ([]Cell, error)
	Increment(ctx context.Context, key []byte, column string, delta int64) (int64, error)
	PutIf(ctx context.Context, row Row, column string, want []byte) (bool, error)
	Regions(ctx context.Context) ([]Region, error)
	// CanLoad finds what would stop a load, before time is spent on sorting.
	CanLoad(ctx context.Context) error
	Load(ctx context.Context, load Load) error
}

// Span is the stored keys from From up to but excluding To. An empty bound is open.
type Span struct {
	From, To []byte
	Reverse  bool
	// Only chooses cells. Rows with none of them are left out.
	Only Selection
	// VersionsAt, if set, asks for every [Version] of each cell, packed. A snapshot judges TTLs at that time.
	VersionsAt time.Time
	// A page ends with the row that reaches either of these.
	PageRows, PageBytes int
}

// Cursor reads a span a page at a time. One goroutine uses it.
type Cursor interface {
	// Next returns no rows at the end. The caller may keep each row, but the
	// slice is used again by the call after the next.
	Next(ctx context.Context) ([]Row, error)
	Close()
}

// Region is a range of stored keys with its request counts.
type Region struct {
	Start, End    []byte
	Server        string
	Reads, Writes uint64
}

// SnapshotInfo describes a snapshot.
type SnapshotInfo struct {
	Name, Table      string
	Created, Expires time.Time
}

// Expired reports whether the snapshot's TTL has passed.
func (s SnapshotInfo) Expired(now time.Time) bool {
	return !s.Expires.IsZero() && !now.Before(s.Expires)
}

// Snapshot is an open snapshot.
type Snapshot interface {
	Source
	Info() SnapshotInfo
	// CreateLike is [Engine.Create] with the families and settings of the snapshot's table.
	CreateLike(ctx context.Context, name, salt string, splits [][]byte) error
	Usage(ctx context.Context) (Usage, error)
	Close() error
}

// Usage is the storage behind a snapshot.
type Usage struct {
	Files int
	// Shared bytes are in the live table too; Exclusive ones are in neither it nor another snapshot.
	Bytes, Shared, Exclusive int64
}

// NotACounter is the error for incrementing a cell that holds something else.
func NotACounter(column string) error {
	return fmt.Errorf("column %.64q is not a counter, which has exactly 8 bytes", column)
}

// SaltChanged is the error for using a table whose salt is no longer the one it was opened with.
func SaltChanged(opened, stored string) error {
	return fmt.Errorf("it was opened with salt %s and is now stored with salt %s; open it again",
		opened, cmp.Or(stored, "unknown"))
}
