package rollup_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/heatsink/heatsink/counter/sqlitecounter"
	"github.com/heatsink/heatsink/rollup"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "rollup")
	check(err)
	defer os.RemoveAll(dir)
	store, err := sqlitecounter.Open(ctx, filepath.Join(dir, "counts.db"))
	check(err)
	defer store.Close()

	visits, err := rollup.New(ctx, store, "visits", rollup.Options{Dimensions: []string{"country", "platform"}})
	check(err)
	noon := time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)
	for _, e := range []rollup.Event{
		{Key: "/pricing", Time: noon, Values: []string{"DE", "ios"}, Visitor: "ada", Amount: 30},
		{Key: "/pricing", Time: noon.Add(5 * time.Minute), Values: []string{"BR", "web"}, Visitor: "bo", Amount: 12},
		{Key: "/pricing", Time: noon.Add(70 * time.Minute), Values: []string{"DE", "web"}, Visitor: "ada", Amount: 45},
	} {
		check(visits.Add(ctx, e))
	}
	check(visits.Flush(ctx))

	countries, err := visits.Query(ctx, rollup.Query{Key: "/pricing", By: "country"})
	check(err)
	for _, row := range countries {
		fmt.Printf("%s: %d visits by %d, %d s in all\n", row.Value, row.Count, row.Visitors, row.Sum)
	}
	hours, err := visits.Query(ctx, rollup.Query{Key: "/pricing", From: noon, Step: time.Hour})
	check(err)
	for _, row := range hours {
		fmt.Println(row.Start.Format("15:04"), row.Count)
	}
	check(visits.Close(ctx))
	// Output:
	// DE: 2 visits by 1, 75 s in all
	// BR: 1 visits by 1, 12 s in all
	// 12:00 2
	// 13:00 1
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
