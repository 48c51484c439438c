package pebbletable_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/pebbletable"
)

func ExampleOpen() {
	dir, err := os.MkdirTemp("", "example")
	if err != nil {
		log.Panic(err)
	}
	defer os.RemoveAll(dir)

	db, err := pebbletable.Open(dir)
	if err != nil {
		log.Panic(err)
	}
	defer db.Close()

	ctx := context.Background()
	pages, err := db.Create(ctx, "pages", table.Hash(16))
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(pages.Increment(ctx, []byte("/pricing"), "views", 3))
	// Output: 3 <nil>
}
