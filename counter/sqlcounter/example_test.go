package sqlcounter_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"path/filepath"

	_ "modernc.org/sqlite"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
)

// For PostgreSQL or MySQL, only the driver and the dialect differ.
func Example() {
	ctx := context.Background()
	dir, err := os.MkdirTemp("", "counts")
	check(err)
	defer os.RemoveAll(dir)
	db, err := sql.Open("sqlite", filepath.Join(dir, "app.db")+"?_pragma=busy_timeout(10000)")
	check(err)
	defer db.Close()
	store, err := sqlcounter.Open(ctx, db, sqlcounter.SQLite)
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
