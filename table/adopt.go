package table

import (
	"context"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// adoptSample is how many rows Adopt checks at each end of each bucket.
const adoptSample = 50

// Adopt takes over a table that other software wrote, by storing the salt that
// its keys already have. It moves no rows: it checks some from every bucket, and
// refuses a salt that they contradict.
//
// A table created with [None], whose writer put a bucket byte before each key
// itself, can be adopted too. Any other stored salt is final.
func (db *DB) Adopt(ctx context.Context, name string, salt Salt) (*Table, error) {
	t, err := db.openAs(ctx, name, salt)
	if err != nil {
		return nil, err
	}
	if t.Salt() != salt.String() {
		if err := t.SetSalt(ctx, salt.String()); err != nil {
			return nil, tableError(name, err)
		}
	}
	return db.Open(ctx, name, salt)
}

// OpenReadOnly opens any table that [DB.Adopt] would take with this salt, and
// alters nothing. The table that it returns refuses writes.
func (db *DB) OpenReadOnly(ctx context.Context, name string, salt Salt) (*Table, error) {
	t, err := db.openAs(ctx, name, salt)
	if err != nil {
		return nil, err
	}
	return newTable(name, readOnly{t}, salt), nil
}

func (db *DB) openAs(ctx context.Context, name string, salt Salt) (engine.Table, error) {
	if err := errors.Join(checkTableName(name), salt.check()); err != nil {
		return nil, err
	}
	t, err := db.engine.Open(ctx, name)
	if err != nil {
		return nil, tableError(name, err)
	}
	return t, checkSalt(ctx, name, t, salt)
}

// checkSalt refuses a salt that a table's stored one, or else its keys, contradict.
func checkSalt(ctx context.Context, table string, source engine.Source, salt Salt) error {
	stored := source.Salt()
	if stored == salt.String() {
		return nil
	}
	if stored != "" && stored != None().String() {
		return wrongSalt(table, stored, salt)
	}
	checked, err := checkRows(ctx, source, salt)
	if err == nil && stored != "" && checked == 0 {
		return wrongSalt(table, stored, salt)
	}
	return tableError(table, err)
}

// checkRows returns how many rows it found to agree with salt.
func checkRows(ctx context.Context, t engine.Source, salt Salt) (checked int, err error) {
	if salt.width() == 0 {
		return 0, nil
	}
	spans := salt.spans(Query{})
	spans = append(spans, salt.spans(Query{Reverse: true})...)
	if salt.buckets < maxBuckets {
		spans = append(spans, engine.Span{From: []byte{byte(salt.buckets)}})
	}
	for _, span := range spans {
		span.PageRows, span.PageBytes = adoptSample, maxPageBytes
		cursor := t.Scan(span)
		rows, err := cursor.Next(ctx)
		cursor.Close()
		if err != nil {
			return 0, err
		}
		for _, row := range rows {
			if err := checkStoredKey(row.Key, salt); err != nil {
				return 0, err
			}
		}
		checked += len(rows)
	}
	return checked, nil
}

func checkStoredKey(stored []byte, salt Salt) error {
	found := int(stored[0])
	if found >= salt.buckets {
		return fmt.Errorf("its keys do not have salt %s: %.64q starts with byte %d, which is no bucket; "+
			"if they have no salt, adopt it with none", salt, stored, found)
	}
	if !salt.locates() {
		return nil
	}
	want, err := salt.Bucket(stored[1:])
	if err == nil && want != found {
		err = fmt.Errorf("its keys do not have salt %s: %.64q is in bucket %d and would belong in %d",
			salt, stored[1:], found, want)
	}
	return err
}

var errReadOnly = errors.New("it was opened only for reading")

// readOnly refuses the calls that would change a table.
type readOnly struct{ engine.Table }

func (readOnly) Write(context.Context, []engine.Row) error { return errReadOnly }
func (readOnly) CanLoad(context.Context) error             { return errReadOnly }

func (readOnly) Increment(context.Context, []byte, string, int64) (int64, error) {
	return 0, errReadOnly
}

func (readOnly) PutIf(context.Context, engine.Row, string, []byte) (bool, error) {
	return false, errReadOnly
}
