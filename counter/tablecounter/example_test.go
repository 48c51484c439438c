package tablecounter_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/tablecounter"
	"github.com/heatsink/heatsink/table/pebbletable"
)

// For HBase, open the database with hbasetable.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "counts")
	check(err)
	defer os.RemoveAll(dir)
	db, err := pebbletable.Open(dir)
	check(err)
	defer db.Close()
	store, err := tablecounter.Open(ctx, db, "counts")
	check(err)

	likes, err := counter.New(ctx, store, "likes", counter.Options{})
	check(err)
	check(likes.AddWait(ctx, "cat", 3))
	total, err := likes.Get(ctx, "cat")
	check(err)
	fmt.Println(total)
	check(likes.Close(ctx))
	// Output: 3
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
