package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/table"
)

// seed stands in for the application, which puts events as they happen. A few users make most of them.
func seed(ctx context.Context, db *table.DB, n int) error {
	events, err := openOrCreate(ctx, db, eventsTable, table.HashPrefix(buckets, userBytes))
	if err != nil {
		return err
	}
	users := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.2, 10, 9_999)
	start := time.Now().UnixNano()
	var batch []table.Row
	for i := range n {
		batch = append(batch, table.Row{
			Key:   fmt.Appendf(nil, "u%07d/%d", users.Uint64(), start+int64(i)),
			Cells: []table.Cell{{Column: "cents", Value: strconv.AppendInt(nil, rand.Int64N(5000), 10)}},
		})
		if len(batch) == 1000 || i == n-1 {
			if err := events.Put(ctx, batch...); err != nil {
				return err
			}
			batch = batch[:0]
		}
	}
	return nil
}
