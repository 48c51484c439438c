package table_test

import (
	"context"
	"fmt"
	"iter"
	"log"
	"os"
	"sync"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/pebbletable"
)

// tempDB opens an empty database. With hbasetable.Open the examples run on HBase.
func tempDB() (db *table.DB, remove func()) {
	dir, err := os.MkdirTemp("", "example")
	check(err)
	db, err = pebbletable.Open(dir)
	check(err)
	return db, func() {
		check(db.Close())
		check(os.RemoveAll(dir))
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func row(key, column, value string) table.Row {
	return table.Row{Key: []byte(key), Cells: []table.Cell{{Column: column, Value: []byte(value)}}}
}

// Keys that follow time land in different regions, and still come back in order.
func Example() {
	ctx := context.Background()
	db, remove := tempDB()
	defer remove()

	events, err := db.Create(ctx, "events", table.Hash(16))
	check(err)
	check(events.Put(ctx,
		row("12:00:01", "page", "/"),
		row("12:00:02", "page", "/pricing"),
		row("12:00:03", "page", "/signup"),
	))
	for r, err := range events.Scan(ctx, table.Query{Reverse: true, Limit: 2}) {
		check(err)
		fmt.Printf("%s %s\n", r.Key, r.Value("page"))
	}

	_, err = db.Open(ctx, "events", table.Hash(8))
	fmt.Println(err)
	// Output:
	// 12:00:03 /signup
	// 12:00:02 /pricing
	// table "events" is stored with salt hash:16, not hash:8
}

// Heat shows what a salt does for sequential keys.
func ExampleTable_Heat() {
	ctx := context.Background()
	db, remove := tempDB()
	defer remove()

	plain, err := db.Create(ctx, "plain", table.None(), []byte("2024"), []byte("2025"), []byte("2026"))
	check(err)
	salted, err := db.Create(ctx, "salted", table.Mod(4))
	check(err)
	var orders []table.Row
	for id := range 1000 {
		orders = append(orders, row(fmt.Sprintf("2026-%06d", id), "state", "new"))
	}
	for _, t := range []*table.Table{plain, salted} {
		check(t.Put(ctx, orders...))
		heat, err := t.Heat(ctx, 0)
		check(err)
		fmt.Printf("the busiest of %d regions has %.1f times the mean\n", len(heat.Regions), heat.Skew)
	}
	// Output:
	// the busiest of 4 regions has 4.0 times the mean
	// the busiest of 4 regions has 1.0 times the mean
}

// With a salt on the user's part of the key, one worker sees all of a user's rows.
func ExampleTable_ScanParallel() {
	ctx := context.Background()
	db, remove := tempDB()
	defer remove()

	clicks, err := db.Create(ctx, "clicks", table.HashPrefix(16, len("ann")))
	check(err)
	check(clicks.Put(ctx, row("ann/1", "page", "/"), row("bob/1", "page", "/"), row("ann/2", "page", "/faq")))

	var totals sync.Map
	check(clicks.ScanParallel(ctx, table.Query{}, 4, func(_ context.Context, rows iter.Seq2[table.Row, error]) error {
		counts := map[string]int{}
		for r, err := range rows {
			if err != nil {
				return err
			}
			counts[string(r.Key[:3])]++
		}
		for user, n := range counts {
			totals.Store(user, n) // final: no other worker has this user
		}
		return nil
	}))
	fmt.Println(totals.Load("ann"))
	// Output: 2 true
}

func ExampleTable_Load() {
	ctx := context.Background()
	db, remove := tempDB()
	defer remove()

	squares, err := db.Create(ctx, "squares", table.Hash(16))
	check(err)
	stats, err := squares.Load(ctx, func(yield func(table.Row, error) bool) {
		for n := 1000; n > 0; n-- {
			if !yield(row(fmt.Sprint(n), "square", fmt.Sprint(n*n)), nil) {
				return
			}
		}
	}, table.LoadOptions{})
	check(err)
	r, err := squares.Get(ctx, []byte("12"))
	check(err)
	fmt.Printf("%d rows; 12 squared is %s\n", stats.Loaded, r.Value("square"))
	// Output: 1000 rows; 12 squared is 144
}

func ExampleDB_CreateSnapshot() {
	ctx := context.Background()
	db, remove := tempDB()
	defer remove()

	prices, err := db.Create(ctx, "prices", table.Hash(4))
	check(err)
	check(prices.Put(ctx, row("tea", "cents", "250")))
	check(db.CreateSnapshot(ctx, "monday", "prices", 24*time.Hour))
	check(prices.Put(ctx, row("tea", "cents", "300")))

	monday, err := db.OpenSnapshot(ctx, "monday")
	check(err)
	defer monday.Close()
	for r, err := range monday.Scan(ctx, table.Query{}) {
		check(err)
		fmt.Printf("%s cost %s\n", r.Key, r.Value("cents"))
	}
	// Output: tea cost 250
}
