package table_test

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/pebbletable"
	"github.com/heatsink/heatsink/test/testenv"
)

func (e *env) editJSON(path string, edit func(fields map[string]any)) {
	e.Helper()
	path = filepath.Join(e.dir, path)
	data, err := os.ReadFile(path)
	e.ok(err)
	var fields map[string]any
	e.ok(json.Unmarshal(data, &fields))
	edit(fields)
	data, err = json.Marshal(fields)
	e.ok(err)
	e.ok(os.WriteFile(path+".new", data, 0o600))
	e.ok(os.Rename(path+".new", path))
}

func (e *env) openTable(name string) *table.Table {
	e.Helper()
	salt, err := e.db.Salt(e.Context(), name)
	e.ok(err)
	tab, err := e.db.Open(e.Context(), name, salt)
	e.ok(err)
	return tab
}

// splitPebble adds a last split point, which Pebble never does by itself.
func (e *env) splitPebble(name string, key []byte) *table.Table {
	e.ok(e.db.Close())
	e.editJSON("tables/"+name+"/table.json", func(fields map[string]any) { fields["splits"] = append(fields["splits"].([]any), key) })
	e.open(pebbletable.Open(e.dir))
	return e.openTable(name)
}

func TestPebbleSnapshotsAndHeatCanBeReadWhileTheTableIsInUse(t *testing.T) {
	t.Parallel()
	owner := onPebble(t)
	tab, name := owner.create(table.Hash(2))
	rows := numbered(50, 0)
	owner.ok(tab.Put(t.Context(), rows...))
	snapshot := owner.snapshot(name).Info().Name

	e := openPebble(t, owner.dir)
	tab = e.openTable(name)
	e.fails(tab.Put(t.Context(), rows...), "another program has it open")
	e.fails(e.db.Drop(t.Context(), name), "another program has it open")
	s, err := e.db.OpenSnapshot(t.Context(), snapshot)
	e.ok(err)
	defer s.Close()
	e.same("snapshot", e.read(s.Scan(t.Context(), table.Query{})), texts(rows))
	testenv.Eventually(t, "the owner's counts", func() error {
		heat, err := tab.Heat(t.Context(), 0)
		if _, writes := requests(heat); writes != 50 {
			return errors.Join(err, errors.New("not yet saved"))
		}
		return nil
	})

	e.ok(owner.db.Close())
	e.same("once the owner has gone", e.read(tab.Scan(t.Context(), table.Query{})), texts(rows))
}

func (e *env) stats(s *table.Snapshot) table.SnapshotStats {
	e.Helper()
	stats, err := s.Stats(e.Context())
	e.ok(err)
	return stats
}

func TestPebbleSnapshotStats(t *testing.T) {
	t.Parallel()
	e := onPebble(t)
	tab, name := e.create(table.None())
	e.ok(tab.Put(t.Context(), numbered(500, 10)...))
	first, second := e.snapshot(name), e.snapshot(name)
	if s := e.stats(first); s.Files != 1 || s.Bytes == 0 || s.SharedBytes != s.Bytes || s.ExclusiveBytes != 0 || s.Warning != "" {
		t.Errorf("when new: %+v", s)
	}
	e.ok(e.db.Drop(t.Context(), name))
	if s := e.stats(first); s.SharedBytes != 0 || s.ExclusiveBytes != 0 {
		t.Errorf("with another snapshot of the same files: %+v", s)
	}

	// The other snapshot expires, and its files go with no call from anyone.
	other := "snapshots/" + second.Info().Name
	e.editJSON(other+"/snapshot.json", func(fields map[string]any) { fields["expires"] = time.Now() })
	testenv.Eventually(t, "the expired snapshot to be deleted", func() error {
		if _, err := os.Stat(filepath.Join(e.dir, other)); err == nil {
			return errors.New("it is there")
		}
		return nil
	})
	if s := e.stats(first); s.ExclusiveBytes != s.Bytes {
		t.Errorf("when alone: %+v", s)
	}

	e.editJSON("snapshots/"+first.Info().Name+"/snapshot.json", func(fields map[string]any) { fields["created"] = time.Now().Add(-30 * 24 * time.Hour) })
	old, err := e.db.OpenSnapshot(t.Context(), first.Info().Name)
	e.ok(err)
	defer old.Close()
	e.fails(errors.New(e.stats(old).Warning), "30 days old and never expires")
}

func TestPebbleDamageIsAnError(t *testing.T) {
	t.Parallel()
	e := onPebble(t)
	tab, name := e.create(table.None())
	e.load(tab, numbered(5000, 10)...)
	e.ok(e.db.Close())
	files, _ := filepath.Glob(filepath.Join(e.dir, "tables", name, "data", "*.sst"))
	data, err := os.ReadFile(files[0])
	e.ok(err)
	data[len(data)/3] ^= 1
	e.ok(os.WriteFile(files[0], data, 0o600))

	e.open(pebbletable.Open(e.dir))
	e.fails(scanError(e.openTable(name).Scan(t.Context(), table.Query{})), "checksum")

	e.editJSON("tables/"+name+"/table.json", func(fields map[string]any) { fields["version"] = 2 })
	_, err = e.db.Salt(t.Context(), name)
	e.fails(err, "format version 2")
	_, err = pebbletable.Open(files[0])
	e.fails(err, "is a file")
}

func TestPebbleClearsWhatAKilledProcessLeft(t *testing.T) {
	t.Parallel()
	e := &env{T: t, dir: t.TempDir()}
	stale, recent := filepath.Join(e.dir, "snapshots", ".new-1"), filepath.Join(e.dir, "snapshots", ".new-2")
	then := time.Now().Add(-48 * time.Hour)
	e.ok(errors.Join(os.MkdirAll(stale, 0o700), os.MkdirAll(recent, 0o700), os.Chtimes(stale, then, then)))
	e.open(pebbletable.Open(e.dir))
	_, err := os.Stat(stale)
	e.is(err, os.ErrNotExist)
	_, err = os.Stat(recent)
	e.ok(err)
}
