// Package sqlitecounter keeps counters and rollups in a SQLite file, with no
// server and no cgo. Several processes on one machine may share the file.
//
// Use it for a service on one machine. A flush is one transaction, synced to disk.
// To use a SQLite database that the program has open already, see sqlcounter.
package sqlitecounter

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"

	_ "modernc.org/sqlite" // the driver

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/internal/tally"
)

// Readers do not wait for a flush, writers wait for each other, and a commit is on disk.
const settings = "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)"

// connections bounds the open files and page caches, however many callers read at once.
const connections = 8

// Open returns a store in the file at path, which it creates if need be. Close it when done.
func Open(ctx context.Context, path string) (*counter.Store, error) {
	if path == "" || path == ":memory:" {
		return nil, fmt.Errorf("sqlitecounter: %q does not name a file", path)
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, fmt.Errorf("sqlitecounter: %w", err)
	}
	db, err := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: settings}).String())
	if err != nil {
		return nil, fmt.Errorf("sqlitecounter: %w", err)
	}
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	store, err := sqlcounter.Open(ctx, db, sqlcounter.SQLite)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("sqlitecounter: %s: %w", path, err), db.Close())
	}
	return tally.NewStore(tally.BackendOf(store), db.Close), nil
}
