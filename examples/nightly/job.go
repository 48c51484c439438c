package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/table"
)

type scan = iter.Seq2[table.Row, error]

const (
	eventsTable = "events"
	totalsTable = "totals"
	buckets     = 16
	// An event's key is its user, such as "u0000042", a slash, and its time.
	userBytes = 8
)

// nightly replaces each user's totals, and returns the number of users.
func nightly(ctx context.Context, db *table.DB) (users int64, err error) {
	// The TTL clears the snapshot away even if this program is killed.
	name := fmt.Sprint("nightly-", time.Now().UnixMilli())
	if err := db.CreateSnapshot(ctx, name, eventsTable, 24*time.Hour); err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, db.DeleteSnapshot(context.WithoutCancel(ctx), name)) }()

	events, err := db.OpenSnapshot(ctx, name)
	if err != nil {
		return 0, err
	}
	defer events.Close()

	totals, err := openOrCreate(ctx, db, totalsTable, table.Hash(buckets))
	if err != nil {
		return 0, err
	}
	stats, err := totals.Load(ctx, totalByUser(ctx, events), table.LoadOptions{})
	return stats.Loaded, err
}

// totalByUser yields a row for each user as the workers finish them, so memory does not grow with the users.
func totalByUser(ctx context.Context, events *table.Snapshot) iter.Seq2[table.Row, error] {
	return func(yield func(table.Row, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		rows := make(chan table.Row, 256)
		var failed error
		go func() {
			defer close(rows)
			failed = events.ScanParallel(ctx, table.Query{}, 0, func(_ context.Context, bucket scan) error {
				return totalBucket(bucket, rows)
			})
		}()
		for row := range rows {
			if !yield(row, nil) {
				cancel()
				for range rows { // until the workers have stopped
				}
				return
			}
		}
		if failed != nil {
			yield(table.Row{}, failed) // so that nothing is loaded
		}
	}
}

// totalBucket needs no reduce step: the salt puts all of a user's events in one bucket, side by side.
func totalBucket(events iter.Seq2[table.Row, error], out chan<- table.Row) error {
	var user []byte
	var count, cents int64
	finish := func() {
		if count > 0 {
			out <- table.Row{Key: user, Cells: []table.Cell{
				{Column: "cents", Value: strconv.AppendInt(nil, cents, 10)},
				{Column: "events", Value: strconv.AppendInt(nil, count, 10)},
			}}
		}
	}
	for event, err := range events {
		if err != nil {
			return err
		}
		if next := event.Key[:min(userBytes, len(event.Key))]; !bytes.Equal(next, user) {
			finish()
			user, count, cents = next, 0, 0
		}
		spent, err := strconv.ParseInt(string(event.Value("cents")), 10, 64)
		if err != nil {
			return fmt.Errorf("the cents of event %q: %w", event.Key, err)
		}
		count, cents = count+1, cents+spent
	}
	finish()
	return nil
}

func openOrCreate(ctx context.Context, db *table.DB, name string, salt table.Salt) (*table.Table, error) {
	t, err := db.Open(ctx, name, salt)
	if errors.Is(err, table.ErrNotFound) {
		return db.Create(ctx, name, salt)
	}
	return t, err
}
