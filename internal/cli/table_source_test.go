package cli

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/pebbletable"
)

func TestAScanLoadsBackByteForByte(t *testing.T) {
	t.Parallel()
	pieces := []string{
		"a", "key", "escaped", "cells", `\x41`, `\`, "x", "5c", "\x00", "\xc8", "\xff", "é", "\ufeff", "\ufffd", "\u2028",
		" ", "\n", "\r", `"`, "7.3853E+17", "738529495643848705", "\xed\xa0\x80",
	}
	random := rand.New(rand.NewPCG(1, 1))
	text := func(least int) (s string) {
		for range least + random.IntN(3) {
			s += pieces[random.IntN(len(pieces))]
		}
		return s
	}
	rows := []table.Row{
		{Key: []byte("counter"), Cells: []table.Cell{{Column: "n", Value: []byte{0, 0, 0, 0, 0, 0, 0, 200}}}},
		{Key: []byte("large"), Cells: []table.Cell{{Column: "v", Value: bytes.Repeat([]byte{1}, 3<<20)}}},
	}
	for _, column := range []string{"a", "b", "c"} { // together more than one write can bring
		cells := []table.Cell{{Column: column, Value: bytes.Repeat([]byte(column), 3<<20)}}
		rows = append(rows, table.Row{Key: []byte("wide"), Cells: cells})
	}
	for range 1000 {
		cells := []table.Cell{{Column: text(1), Value: []byte(text(0))}}
		rows = append(rows, table.Row{Key: []byte(text(1)), Cells: cells})
	}

	dir := t.TempDir()
	withTable := func(name string, use func(*table.Table) error) {
		db, err := pebbletable.Open(dir)
		if err != nil {
			t.Fatal(err)
		}
		opened, err := db.Open(t.Context(), name, table.None())
		if err == nil {
			err = use(opened)
		}
		if err := errors.Join(err, db.Close()); err != nil {
			t.Fatal(err)
		}
	}
	heatsink := func(in, command string) string {
		status, out := runData(t.Context(), strings.NewReader(in), append(strings.Fields(command), "--db", dir)...)
		if status != 0 {
			t.Fatalf("%s: %s", command, out)
		}
		return out
	}
	stored := func(name string) (all []table.Row) {
		withTable(name, func(from *table.Table) error {
			for row, err := range from.Scan(t.Context(), table.Query{}) {
				if err != nil {
					return err
				}
				all = append(all, row)
			}
			return nil
		})
		return all
	}

	heatsink("", "table create original --salt none")
	heatsink("", "table create copy --salt none --id-regions 4")
	withTable("original", func(original *table.Table) error { return original.Put(t.Context(), rows...) })
	report := heatsink(heatsink("", "table scan original --json"), "table load copy - --key key")
	if strings.Contains(report, "repeated") {
		t.Errorf("a scan has no repeated key: %s", report)
	}
	if want, got := stored("original"), stored("copy"); len(want) < 500 || !reflect.DeepEqual(got, want) {
		t.Errorf("the copy's %d rows differ from the original's %d", len(got), len(want))
	}
}
