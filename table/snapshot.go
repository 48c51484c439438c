package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// oldSnapshot is the age at which a snapshot has probably been forgotten.
const oldSnapshot = 7 * 24 * time.Hour

// SnapshotInfo describes a snapshot.
type SnapshotInfo struct {
	Name, Table string
	// Expires is zero for a snapshot that stays until it is deleted.
	Created, Expires time.Time
}

// CreateSnapshot records a table as it is now, with every write that has
// returned. It copies no rows, but keeps the table's files from being deleted.
// After ttl, rounded up to seconds, it is gone; with 0 it stays until deleted.
// On HBase each region is recorded at its own moment.
func (db *DB) CreateSnapshot(ctx context.Context, name, table string, ttl time.Duration) error {
	err := errors.Join(checkName("snapshot", name, snapshotName), checkTableName(table))
	if ttl < 0 {
		err = errors.Join(err, fmt.Errorf("a snapshot's TTL cannot be %v", ttl))
	}
	if err != nil {
		return err
	}
	if _, err := db.engine.Open(ctx, table); err != nil {
		return tableError(table, err)
	}
	stored, err := db.engine.Snapshots(ctx)
	if err != nil {
		return snapshotError(name, err)
	}
	if i := slices.IndexFunc(stored, func(s engine.SnapshotInfo) bool { return s.Name == name }); i >= 0 {
		if !stored[i].Expired(time.Now()) {
			return snapshotError(name, ErrExists)
		}
		err := db.DeleteSnapshot(ctx, name)
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return snapshotError(name, db.engine.CreateSnapshot(ctx, name, table, wholeSeconds(ttl)))
}

// Snapshots lists the snapshots that have not expired, oldest first.
func (db *DB) Snapshots(ctx context.Context) ([]SnapshotInfo, error) {
	stored, err := db.engine.Snapshots(ctx)
	if err != nil {
		return nil, err
	}
	var infos []SnapshotInfo
	for _, s := range stored {
		if !s.Expired(time.Now()) {
			infos = append(infos, SnapshotInfo(s))
		}
	}
	slices.SortFunc(infos, func(a, b SnapshotInfo) int {
		return cmp.Or(a.Created.Compare(b.Created), cmp.Compare(a.Name, b.Name))
	})
	return infos, nil
}

// DeleteSnapshot deletes a snapshot. Scans of it that are under way may fail.
func (db *DB) DeleteSnapshot(ctx context.Context, name string) error {
	if err := checkName("snapshot", name, snapshotName); err != nil {
		return err
	}
	return snapshotError(name, db.engine.DeleteSnapshot(ctx, name))
}

// Snapshot is an open snapshot. Reading it puts no load on the live table's servers.
type Snapshot struct {
	db      *DB
	engine  engine.Snapshot
	scanner scanner
}

// OpenSnapshot opens a snapshot for reading, with the salt that its table had.
// If that table had not been adopted, keys appear as they are stored.
func (db *DB) OpenSnapshot(ctx context.Context, name string) (*Snapshot, error) {
	if err := checkName("snapshot", name, snapshotName); err != nil {
		return nil, err
	}
	s, err := db.engine.OpenSnapshot(ctx, name)
	if err != nil {
		return nil, snapshotError(name, err)
	}
	salt, err := ParseSalt(cmp.Or(s.Salt(), None().String()))
	if info := s.Info(); info.Expired(time.Now()) {
		err = fmt.Errorf("%w: it expired at %s", ErrNotFound, info.Expires.UTC().Format(time.RFC3339))
	}
	if err != nil {
		return nil, snapshotError(name, errors.Join(err, s.Close()))
	}
	label := fmt.Sprintf("snapshot %q", name)
	return &Snapshot{db: db, engine: s, scanner: scanner{source: s, salt: salt, label: label}}, nil
}

// OpenSnapshotAs is [DB.OpenSnapshot] for a table that was never adopted, whose
// keys have salt. It checks that as [DB.Adopt] does.
func (db *DB) OpenSnapshotAs(ctx context.Context, name string, salt Salt) (*Snapshot, error) {
	if err := salt.check(); err != nil {
		return nil, err
	}
	s, err := db.OpenSnapshot(ctx, name)
	if err != nil {
		return nil, err
	}
	if err := checkSalt(ctx, s.Info().Table, s.engine, salt); err != nil {
		return nil, snapshotError(name, errors.Join(err, s.Close()))
	}
	s.scanner.salt = salt
	return s, nil
}

// Info describes the snapshot.
func (s *Snapshot) Info() SnapshotInfo { return SnapshotInfo(s.engine.Info()) }

// Scan is [Table.Scan] on the rows as they were.
func (s *Snapshot) Scan(ctx context.Context, q Query) iter.Seq2[Row, error] {
	return s.scanner.scan(ctx, q)
}

// ScanParallel is [Table.ScanParallel] on the rows as they were.
func (s *Snapshot) ScanParallel(ctx context.Context, q Query, workers int, work Work) error {
	return s.scanner.parallel(ctx, q, nil, workers, work)
}

// ScanRegions is [Table.ScanRegions] on the rows and regions as they were.
func (s *Snapshot) ScanRegions(ctx context.Context, q Query, workers int, work Work) error {
	return s.scanner.byRegion(ctx, q, workers, work)
}

// Close releases the snapshot's files. It does not delete them.
func (s *Snapshot) Close() error { return s.engine.Close() }

// SnapshotStats is what a snapshot costs. It counts files, not rows: a
// compaction makes a snapshot share less though no row has changed.
type SnapshotStats struct {
	Files int
	Bytes int64
	// SharedBytes are in files that the live table still uses.
	SharedBytes int64
	// ExclusiveBytes are in files that neither the table nor another snapshot
	// uses. Deleting the snapshot frees them.
	ExclusiveBytes int64
	// Warning is a sentence about a snapshot more than a week old, and otherwise empty.
	Warning string
}

// Stats measures the snapshot's storage.
func (s *Snapshot) Stats(ctx context.Context) (SnapshotStats, error) {
	info := s.Info()
	u, err := s.engine.Usage(ctx)
	if err != nil {
		return SnapshotStats{}, snapshotError(info.Name, err)
	}
	return SnapshotStats{
		Files: u.Files, Bytes: u.Bytes, SharedBytes: u.Shared, ExclusiveBytes: u.Exclusive,
		Warning: info.warning(time.Now()),
	}, nil
}

func (s SnapshotInfo) warning(now time.Time) string {
	age := now.Sub(s.Created)
	if age < oldSnapshot {
		return ""
	}
	end := "never expires"
	if !s.Expires.IsZero() {
		end = "stays until " + s.Expires.UTC().Format(time.DateOnly)
	}
	return fmt.Sprintf("snapshot %q is %d days old and %s; it keeps files that the table has replaced, "+
		"so delete it if nothing reads it", s.Name, age/(24*time.Hour), end)
}

func snapshotError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("snapshot %q: %w", name, err)
}
