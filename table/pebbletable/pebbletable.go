// Package pebbletable keeps tables in a local directory, on Pebble. Use it for
// development, tests, and data that fits one machine; it needs no server.
//
// One process at a time can read or write a table. Any number can read its
// snapshots and its heat meanwhile. Writes are synced to disk before they return.
//
// Pebble has no regions of its own. Here they are ranges of keys whose requests
// are counted, which shows how the same table would behave on HBase.
package pebbletable

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/internal/engine"
)

// upkeepEvery is how often request counts are saved and expired snapshots and cells deleted.
const upkeepEvery = time.Second

// Open opens the tables in dir, which is created with the first of them.
func Open(dir string) (*table.DB, error) {
	if dir == "" {
		return nil, errors.New("the database's directory has no name")
	}
	if info, err := os.Stat(dir); err == nil && !info.IsDir() {
		return nil, fmt.Errorf("%s is a file, and a database is a directory", dir)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	d := &db{dir: dir, stores: map[string]*store{}}
	d.expire(context.Background())
	sweep(filepath.Join(dir, tablesDir))
	sweep(filepath.Join(dir, snapshotsDir))
	d.stopUpkeep = async.Beside(context.Background(), d.keepUp)
	return table.NewDB(d), nil
}

type db struct {
	dir        string
	stopUpkeep func()

	mu     sync.Mutex
	stores map[string]*store // the tables whose lock this process holds; nil after Close
}

func (d *db) keepUp(ctx context.Context) {
	for range clock.Ticks(ctx, upkeepEvery) {
		d.expire(ctx)
		d.mu.Lock()
		stores := slices.Collect(maps.Values(d.stores))
		d.mu.Unlock()
		for _, s := range stores {
			_ = s.use(ctx, func(s *store) error { return s.heat.save() }) // tried again, and reported by Close
			_ = s.use(ctx, (*store).purgeSome)                            // what it misses is hidden all the same
		}
	}
}

func (d *db) Close() error {
	d.stopUpkeep()
	d.mu.Lock()
	defer d.mu.Unlock()
	var err error
	for _, s := range d.stores {
		err = errors.Join(err, s.close())
	}
	d.stores = nil
	return err
}

// store returns a table's store, opening it at first use.
func (d *db) store(name string) (*store, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stores == nil {
		return nil, engine.ErrClosed
	}
	if s := d.stores[name]; s != nil {
		return s, nil
	}
	dir := d.tableDir(name)
	var meta tableMeta
	if err := readJSON(dir, tableFile, &meta); err != nil {
		return nil, err
	}
	s, err := openStore(dir, meta, readWrite)
	if err != nil {
		return nil, err
	}
	// With the lock held, any files of a load are those of one that was killed.
	_ = os.RemoveAll(filepath.Join(dir, loadDir)) // they only take up room
	s.heat, d.stores[name] = loadHeat(dir, meta.Splits), s
	return s, nil
}

func (d *db) Create(_ context.Context, name, salt string, splits [][]byte, schema engine.Schema) error {
	return publish(d.tableDir(name), func(dir string) error {
		s, err := openStore(dir, newTableMeta(salt, splits, schema), create)
		if err != nil {
			return err
		}
		return errors.Join(s.close(), writeJSON(dir, tableFile, s.meta))
	})
}

func (d *db) Open(_ context.Context, name string) (engine.Table, error) {
	var meta tableMeta
	if err := readJSON(d.tableDir(name), tableFile, &meta); err != nil {
		return nil, err
	}
	return &handle{db: d, name: name, meta: meta, schema: meta.schema()}, nil
}

func (d *db) Tables(context.Context) ([]string, error) {
	return list(filepath.Join(d.dir, tablesDir))
}

func (d *db) Drop(_ context.Context, name string) error {
	s, err := d.store(name) // which fails if another process is using it
	if err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stores[name] != s {
		return engine.ErrNotFound
	}
	delete(d.stores, name)
	return errors.Join(s.close(), remove(d.tableDir(name)))
}
