package sqlitecounter_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlitecounter"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "counts")
	check(err)
	defer os.RemoveAll(dir)
	store, err := sqlitecounter.Open(ctx, filepath.Join(dir, "counts.db"))
	check(err)
	defer store.Close()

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
