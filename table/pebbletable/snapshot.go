package pebbletable

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/cockroachdb/pebble/v2"

	"github.com/heatsink/heatsink/table/internal/engine"
)

func (d *db) CreateSnapshot(ctx context.Context, name, table string, ttl time.Duration) error {
	s, err := d.store(table)
	if err != nil {
		return err
	}
	return s.use(ctx, func(s *store) error {
		// Flushed rows are in files that can be linked, where the log would be copied.
		if err := s.pebble.Flush(); err != nil {
			return err
		}
		return publish(d.snapshotDir(name), func(dir string) error {
			if err := s.pebble.Checkpoint(filepath.Join(dir, dataDir), pebble.WithFlushedWAL()); err != nil {
				return err
			}
			meta := snapshotMeta{tableMeta: s.meta, Table: table, Created: time.Now().UTC()}
			if ttl > 0 {
				meta.Expires = meta.Created.Add(ttl)
			}
			return writeJSON(dir, snapshotFile, meta)
		})
	})
}

func (m snapshotMeta) info(name string) engine.SnapshotInfo {
	return engine.SnapshotInfo{Name: name, Table: m.Table, Created: m.Created, Expires: m.Expires}
}

// Snapshots returns those that it can read, beside the errors of any others.
func (d *db) Snapshots(context.Context) ([]engine.SnapshotInfo, error) {
	names, failed := list(filepath.Join(d.dir, snapshotsDir))
	var infos []engine.SnapshotInfo
	for _, name := range names {
		var meta snapshotMeta
		err := readJSON(d.snapshotDir(name), snapshotFile, &meta)
		if err == nil {
			infos = append(infos, meta.info(name))
		} else if !errors.Is(err, engine.ErrNotFound) { // deleted since it was listed
			failed = errors.Join(failed, err)
		}
	}
	return infos, failed
}

// expire deletes the snapshots whose TTL has passed. What fails is tried again next time.
func (d *db) expire(ctx context.Context) {
	infos, _ := d.Snapshots(ctx)
	for _, info := range infos {
		if info.Expired(time.Now()) {
			_ = remove(d.snapshotDir(info.Name))
		}
	}
}

func (d *db) DeleteSnapshot(_ context.Context, name string) error { return remove(d.snapshotDir(name)) }

func (d *db) OpenSnapshot(_ context.Context, name string) (engine.Snapshot, error) {
	dir := d.snapshotDir(name)
	var meta snapshotMeta
	if err := readJSON(dir, snapshotFile, &meta); err != nil {
		return nil, err
	}
	s, err := openStore(dir, meta.tableMeta, readOnly)
	if err != nil {
		return nil, err
	}
	return &snapshot{db: d, info: meta.info(name), store: s}, nil
}

type snapshot struct {
	db    *db
	info  engine.SnapshotInfo
	store *store
}

func (s *snapshot) Salt() string              { return s.store.meta.Salt }
func (s *snapshot) Schema() *engine.Schema    { return s.store.format.schema }
func (s *snapshot) Info() engine.SnapshotInfo { return s.info }
func (s *snapshot) Close() error              { return s.store.close() }

func (s *snapshot) Splits(context.Context) ([][]byte, error) { return s.store.meta.Splits, nil }

func (s *snapshot) CreateLike(ctx context.Context, name, salt string, splits [][]byte) error {
	return s.db.Create(ctx, name, salt, splits, *s.Schema())
}

func (s *snapshot) Scan(span engine.Span) engine.Cursor { return newCursor(s.store.use, span) }

// Usage looks for each of the snapshot's SSTables under the same name elsewhere,
// where a hard link would be.
func (s *snapshot) Usage(context.Context) (engine.Usage, error) {
	var u engine.Usage
	others, err := list(filepath.Join(s.db.dir, snapshotsDir))
	if err != nil {
		return u, err
	}
	entries, err := os.ReadDir(filepath.Join(s.store.dir, dataDir))
	if err != nil {
		return u, err
	}
	for _, e := range entries {
		if filepath.Ext(e.Name()) != ".sst" {
			continue
		}
		file, err := e.Info()
		if err != nil {
			return u, err
		}
		linkedIn := func(dir string) bool {
			other, err := os.Stat(filepath.Join(dir, dataDir, e.Name()))
			return err == nil && os.SameFile(file, other)
		}
		inOther := func(name string) bool { return name != s.info.Name && linkedIn(s.db.snapshotDir(name)) }
		u.Files++
		u.Bytes += file.Size()
		if linkedIn(s.db.tableDir(s.info.Table)) {
			u.Shared += file.Size()
		} else if !slices.ContainsFunc(others, inOther) {
			u.Exclusive += file.Size()
		}
	}
	return u, nil
}
