package hbasetable_test

import (
	"archive/zip"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
)

// Given HBase's root directory, here a copy of one, a snapshot is read with no server at all.
func ExampleOpen() {
	root := copyOfRoot()
	defer os.RemoveAll(root)

	db, err := hbasetable.Open("hbase://localhost?root=" + root)
	check(err)
	defer db.Close()

	ctx := context.Background()
	snapshot, err := db.OpenSnapshot(ctx, "fixture")
	check(err)
	defer snapshot.Close()
	for row, err := range snapshot.Scan(ctx, table.Query{Reverse: true, Limit: 2}) {
		check(err)
		fmt.Printf("%s\n", row.Key)
	}
	// Output:
	// k199
	// k198
}

func copyOfRoot() string {
	files, err := zip.OpenReader("../testdata/hbase-v1.zip")
	check(err)
	defer files.Close()
	dir, err := os.MkdirTemp("", "example")
	check(err)
	check(os.CopyFS(dir, files))
	return dir
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
