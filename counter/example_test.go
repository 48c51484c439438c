package counter_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlitecounter"
)

func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "counter")
	check(err)
	defer os.RemoveAll(dir)
	store, err := sqlitecounter.Open(ctx, filepath.Join(dir, "counts.db"))
	check(err)
	defer store.Close()

	clicks, err := counter.New(ctx, store, "clicks", counter.Options{Interval: time.Minute})
	check(err)
	for range 5000 {
		check(clicks.Add(ctx, "link:viral", 1))
	}
	check(clicks.Flush(ctx))

	total, err := clicks.Get(ctx, "link:viral")
	check(err)
	fmt.Println(total, "clicks in", clicks.Stats().Rows, "write")
	check(clicks.Close(ctx))
	// Output: 5000 clicks in 1 write
}

// A consumer stores its offset with each flush, and after a restart reads on from there.
func ExampleCounter_AddAt() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "counter")
	check(err)
	defer os.RemoveAll(dir)
	store, err := sqlitecounter.Open(ctx, filepath.Join(dir, "counts.db"))
	check(err)
	defer store.Close()

	consume := func(queue ...string) {
		likes, err := counter.New(ctx, store, "likes", counter.Options{Consumer: "partition-0"})
		check(err)
		start := likes.NextOffset()
		for offset := start; offset < int64(len(queue)); offset++ {
			check(likes.AddAt(ctx, offset, counter.Delta{Key: queue[offset], N: 1}))
		}
		check(likes.Close(ctx))
		total, err := likes.Get(ctx, "cat")
		check(err)
		fmt.Printf("from offset %d: cat has %d\n", start, total)
	}
	consume("cat", "dog", "cat")
	consume("cat", "dog", "cat", "cat", "dog")
	// Output:
	// from offset 0: cat has 2
	// from offset 3: cat has 3
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
