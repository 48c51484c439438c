package table

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/heatsink/heatsink/table/internal/engine"
)

var (
	// ErrNotFound is wrapped in the error for a missing table, snapshot or row.
	ErrNotFound = engine.ErrNotFound
	// ErrExists is wrapped in the error for creating a table or snapshot whose name is taken.
	ErrExists = engine.ErrExists
	// ErrNoSalt is wrapped in the error for opening a table that was never adopted.
	ErrNoSalt = errors.New("no stored salt")
)

const maxSplits = 4095

// DB is a set of tables and their snapshots.
type DB struct {
	engine engine.Engine
}

// NewDB is for this module's adapters. Programs call pebbletable.Open or hbasetable.Open.
func NewDB(e engine.Engine) *DB { return &DB{engine: e} }

// Close releases the database. Its tables cannot be used afterwards.
func (db *DB) Close() error { return db.engine.Close() }

// Create makes a table with a region for each bucket of salt. A table with no
// salt is split at the keys in splits instead, such as those that spreadid gives.
//
// A name has up to 128 letters, digits, '_', '.' and '-', optionally after "namespace:".
func (db *DB) Create(ctx context.Context, name string, salt Salt, splits ...[]byte) (*Table, error) {
	return db.CreateWith(ctx, name, salt, CreateOptions{Splits: splits})
}

// CreateOptions shapes a new table.
type CreateOptions struct {
	// Families are the table's column families. The default is one, with no name and no settings.
	Families []Family
	// Splits are the keys at which a table with no salt is split.
	Splits [][]byte
}

// CreateWith is [DB.Create] for a table with families and their settings.
func (db *DB) CreateWith(ctx context.Context, name string, salt Salt, opts CreateOptions) (*Table, error) {
	splits, splitsErr := regionSplits(salt, opts.Splits)
	schema, schemaErr := newSchema(opts.Families)
	if err := errors.Join(checkTableName(name), salt.check(), splitsErr, schemaErr); err != nil {
		return nil, err
	}
	if err := db.engine.Create(ctx, name, salt.String(), splits, schema); err != nil {
		return nil, tableError(name, err)
	}
	return db.Open(ctx, name, salt)
}

func regionSplits(salt Salt, given [][]byte) ([][]byte, error) {
	if salt.width() > 0 && len(given) > 0 {
		return nil, errors.New("a salted table is split by bucket, and takes no split points")
	}
	if len(given) > maxSplits {
		return nil, fmt.Errorf("%d split points are too many; the limit is %d", len(given), maxSplits)
	}
	var splits [][]byte
	for _, key := range given {
		if err := checkKey(key); err != nil {
			return nil, fmt.Errorf("split point: %w", err)
		}
		splits = append(splits, key)
	}
	for b := 1; b < min(salt.Buckets(), maxBuckets); b++ {
		splits = append(splits, []byte{byte(b)})
	}
	slices.SortFunc(splits, bytes.Compare)
	return slices.CompactFunc(splits, bytes.Equal), nil
}

// Open opens a table, and refuses if it was not written with salt.
func (db *DB) Open(ctx context.Context, name string, salt Salt) (*Table, error) {
	if err := salt.check(); err != nil {
		return nil, err
	}
	t, stored, err := db.open(ctx, name)
	if err != nil {
		return nil, err
	}
	if stored.String() != salt.String() {
		return nil, wrongSalt(name, stored.String(), salt)
	}
	return newTable(name, t, salt), nil
}

// Salt returns the salt stored with a table, for tools that open any table.
func (db *DB) Salt(ctx context.Context, name string) (Salt, error) {
	_, salt, err := db.open(ctx, name)
	return salt, err
}

func (db *DB) open(ctx context.Context, name string) (engine.Table, Salt, error) {
	if err := checkTableName(name); err != nil {
		return nil, Salt{}, err
	}
	t, err := db.engine.Open(ctx, name)
	if err != nil {
		return nil, Salt{}, tableError(name, err)
	}
	if t.Salt() == "" {
		const advice = "adopt it first, with the salt its keys have or none"
		return nil, Salt{}, fmt.Errorf("table %q has %w; %s", name, ErrNoSalt, advice)
	}
	salt, err := ParseSalt(t.Salt())
	return t, salt, tableError(name, err)
}

// Tables returns the names of the tables, sorted.
func (db *DB) Tables(ctx context.Context) ([]string, error) {
	names, err := db.engine.Tables(ctx)
	slices.Sort(names)
	return names, err
}

// Drop deletes a table and its rows. Its snapshots stay.
func (db *DB) Drop(ctx context.Context, name string) error {
	if err := checkTableName(name); err != nil {
		return err
	}
	return tableError(name, db.engine.Drop(ctx, name))
}

// HBase's rules for names, which also make them safe as file names.
var (
	tableName    = regexp.MustCompile(`^(\w{1,64}:)?\w[\w.-]{0,127}$`)
	snapshotName = regexp.MustCompile(`^\w[\w.-]{0,127}$`)
)

func checkTableName(name string) error { return checkName("table", name, tableName) }

func checkName(what, name string, valid *regexp.Regexp) error {
	if !valid.MatchString(name) {
		return fmt.Errorf("%.140q cannot name a %s: use 1 to 128 letters, digits, '_', '.' and '-', "+
			"and start with neither of the last two", name, what)
	}
	return nil
}

func wrongSalt(name, stored string, asked Salt) error {
	return fmt.Errorf("table %q is stored with salt %s, not %s", name, stored, asked)
}

func tableError(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("table %q: %w", name, err)
}
