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
	if err := errors.Join(checkTableName(name), salt.check()); err != nil {
		return nil, err
	}
	t, err := db.engine.Open(ctx, name)
	if err != nil {
		return nil, tableError(name, err)
	}
	stored := t.Salt()
	if stored == salt.String() {
		return db.Open(ctx, name, salt)
	}
	if stored != "" && stored != None().String() {
		return nil, wrongSalt(name, stored, salt)
	}
	checked, err := checkRows(ctx, t, salt)
	if err != nil {
		return nil, tableError(name, err)
	}
	if stored != "" && checked == 0 {
		return nil, wrongSalt(name, stored, salt)
	}
	if err := t.SetSalt(ctx, salt.String()); err != nil {
		return nil, tableError(name, err)
	}
	return db.Open(ctx, name, salt)
}

// checkRows returns how many rows it found to agree with salt.
func checkRows(ctx context.Context, t engine.Table, salt Salt) (checked int, err error) {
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
		return fmt.Errorf("its keys do not have salt %s: %.64q starts with byte %d, which is no bucket; if they have no salt, adopt it with none", salt, stored, found)
	}
	if !salt.locates() {
		return nil
	}
	want, err := salt.Bucket(stored[1:])
	if err == nil && want != found {
		err = fmt.Errorf("its keys do not have salt %s: %.64q is in bucket %d and would belong in %d", salt, stored[1:], found, want)
	}
	return err
}
