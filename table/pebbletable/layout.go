package pebbletable

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// A database's directory holds:
//
//	tables/NAME/table.json        the salt, the split points and the families
//	tables/NAME/heat.json         request counts
//	tables/NAME/data/             a Pebble store
//	snapshots/NAME/snapshot.json
//	snapshots/NAME/data/          a checkpoint, made of hard links
//
// Names that start with a dot are work in progress.
const (
	formatVersion = 1
	// schemaVersion marks a table or snapshot with families of its own, which version 1 would misread.
	schemaVersion = 2

	tablesDir    = "tables"
	snapshotsDir = "snapshots"
	dataDir      = "data"
	tableFile    = "table.json"
	heatFile     = "heat.json"
	snapshotFile = "snapshot.json"
)

type tableMeta struct {
	Version int      `json:"version"`
	Salt    string   `json:"salt"`
	Splits  [][]byte `json:"splits"`
	// Schema is nil for the default one.
	Schema *engine.Schema `json:"schema,omitempty"`
}

func newTableMeta(salt string, splits [][]byte, schema engine.Schema) tableMeta {
	if !schema.Prefixed && slices.Equal(schema.Families, engine.DefaultSchema().Families) {
		return tableMeta{Version: formatVersion, Salt: salt, Splits: splits}
	}
	return tableMeta{Version: schemaVersion, Salt: salt, Splits: splits, Schema: &schema}
}

func (m tableMeta) schema() *engine.Schema { return cmp.Or(m.Schema, new(engine.DefaultSchema())) }

type snapshotMeta struct {
	tableMeta
	Table   string    `json:"table"`
	Created time.Time `json:"created"`
	Expires time.Time `json:"expires,omitzero"`
}

// A namespace's colon is stored as a plus sign, which every file system allows.
func (d *db) tableDir(name string) string {
	return filepath.Join(d.dir, tablesDir, strings.ReplaceAll(name, ":", "+"))
}

func (d *db) snapshotDir(name string) string { return filepath.Join(d.dir, snapshotsDir, name) }

// list returns the names of the tables or snapshots in dir.
func list(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var names []string
	for _, e := range entries {
		if e.IsDir() && !strings.HasPrefix(e.Name(), ".") {
			names = append(names, strings.ReplaceAll(e.Name(), "+", ":"))
		}
	}
	return names, err
}

// publish has fill make a directory, which then appears at dir whole or not at all.
func publish(dir string, fill func(dir string) error) error {
	parent := filepath.Dir(dir)
	if err := os.MkdirAll(parent, 0o750); err != nil {
		return err
	}
	work, err := os.MkdirTemp(parent, ".new-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(work)
	made := filepath.Join(work, "made") // unlike work, with the usual permissions
	if err := os.Mkdir(made, 0o750); err != nil {
		return err
	}
	if err := fill(made); err != nil {
		return err
	}
	err = os.Rename(made, dir)
	if errors.Is(err, fs.ErrExist) {
		return engine.ErrExists
	} else if err != nil {
		return err
	}
	return syncPath(parent)
}

// remove makes dir vanish at once, so that a crash cannot leave half of it in use.
func remove(dir string) error {
	if _, err := os.Stat(dir); errors.Is(err, fs.ErrNotExist) {
		return engine.ErrNotFound
	}
	trash, err := os.MkdirTemp(filepath.Dir(dir), ".old-")
	if err != nil {
		return err
	}
	err = os.Rename(dir, filepath.Join(trash, "old"))
	if errors.Is(err, fs.ErrNotExist) {
		err = engine.ErrNotFound
	}
	return errors.Join(err, os.RemoveAll(trash))
}

// sweep deletes what a killed publish or remove left in dir, once it is too old to be in progress.
func sweep(dir string) {
	entries, _ := os.ReadDir(dir) // whatever is missed only takes up room
	for _, e := range entries {
		ours := strings.HasPrefix(e.Name(), ".new-") || strings.HasPrefix(e.Name(), ".old-")
		info, err := e.Info()
		if ours && err == nil && time.Since(info.ModTime()) > 24*time.Hour {
			_ = os.RemoveAll(filepath.Join(dir, e.Name()))
		}
	}
}

func readJSON(dir, name string, v any) error {
	path := filepath.Join(dir, name)
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return engine.ErrNotFound
	} else if err != nil {
		return err
	}
	var header struct {
		Version int `json:"version"`
		Schema  any `json:"schema"`
	}
	err = json.Unmarshal(data, &header)
	known := formatVersion
	if header.Schema != nil {
		known = schemaVersion
	}
	if err == nil && header.Version != known {
		return fmt.Errorf("%s has format version %d, and this Heatsink reads version %d", path, header.Version, known)
	}
	if err := json.Unmarshal(data, v); err != nil {
		return fmt.Errorf("%s is corrupt: %w", path, err)
	}
	return nil
}

// writeJSON replaces a file atomically and durably.
func writeJSON(dir, name string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return err
	}
	temp := filepath.Join(dir, "."+name)
	if err := os.WriteFile(temp, append(data, '\n'), 0o640); err != nil { //nolint:gosec // like the data beside it
		return err
	}
	if err := syncPath(temp); err != nil {
		return err
	}
	if err := os.Rename(temp, filepath.Join(dir, name)); err != nil {
		return err
	}
	return syncPath(dir)
}

func syncPath(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
