package main

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/table"
)

// Package table runs this test again on its HBase, which takes long to start.
func TestNightly(t *testing.T) {
	ctx, location := t.Context(), cmp.Or(os.Getenv("NIGHTLY_TEST_DB"), t.TempDir())
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	if err := run(ctx, io.Discard, location, 0); err == nil || !strings.Contains(err.Error(), "-seed") {
		t.Fatalf("with no events: %v", err)
	}
	check(run(ctx, io.Discard, location, 2000))
	check(run(ctx, io.Discard, location, 500)) // a second night replaces the totals

	db, err := open(location)
	check(err)
	defer db.Close()
	events, err := db.Open(ctx, eventsTable, table.HashPrefix(buckets, userBytes))
	check(err)
	counts, cents := map[string]int{}, map[string]int{}
	for event, err := range events.Scan(ctx, table.Query{}) {
		check(err)
		spent, err := strconv.Atoi(string(event.Value("cents")))
		check(err)
		counts[string(event.Key[:userBytes])]++
		cents[string(event.Key[:userBytes])] += spent
	}
	want := map[string]string{}
	for user := range counts {
		want[user] = fmt.Sprint(counts[user], cents[user])
	}

	// A bad event fails the third night, which must change nothing.
	check(events.Put(ctx,
		table.Row{Key: []byte("u0000001/x"), Cells: []table.Cell{{Column: "cents", Value: []byte("many")}}}))
	if _, err := nightly(ctx, db); err == nil || !strings.Contains(err.Error(), "u0000001/x") {
		t.Fatalf("with a bad event: %v", err)
	}

	totals, err := db.Open(ctx, totalsTable, table.Hash(buckets))
	check(err)
	got := map[string]string{}
	for total, err := range totals.Scan(ctx, table.Query{}) {
		check(err)
		got[string(total.Key)] = fmt.Sprintf("%s %s", total.Value("events"), total.Value("cents"))
	}
	if len(want) < 100 || !maps.Equal(got, want) {
		t.Errorf("the totals of %d users differ from those of the events' %d", len(got), len(want))
	}
	left, err := db.Snapshots(ctx)
	if err != nil || slices.ContainsFunc(left, func(s table.SnapshotInfo) bool { return s.Table == eventsTable }) {
		t.Errorf("snapshots left: %v, %v", left, err)
	}
}
