package table

import (
	"fmt"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// Versions returns a line for each row, with every version of its cells and their times.
func Versions(t testing.TB, table *Table) (rows []string) {
	s := table.scanner()
	s.versionsAt = time.Now()
	for row, err := range s.scan(t.Context(), Query{}) {
		if err != nil {
			t.Fatal(err)
		}
		line := string(row.Key)
		for _, c := range row.Cells {
			v := engine.Unpack(c)
			line += fmt.Sprintf(" %s@%d-%d=%x", v.Column, v.Time, v.Expires, v.Value)
		}
		rows = append(rows, line)
	}
	return rows
}
