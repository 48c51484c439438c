package countertest

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/rollup"
	"github.com/heatsink/heatsink/table"
)

// The files in testdata/v1 are stores as the first version wrote them, and never change.
// Each has a split counter and a rollup of fixtureEvents, by consumers that are at offset 2500.
// In the table, the counter's last flush is committed and half applied.
func fixtureEvents() []rollup.Event {
	events := make([]rollup.Event, 2500)
	for i := range events { // the sketch of all is dense, and those of a half are sparse
		values := [][]string{{"DE", ""}, {"BR", "\x00\xff"}}[i%2]
		events[i] = rollup.Event{Key: "k", Time: noon, Values: values, Amount: 3, Visitor: fmt.Sprint("v", i)}
	}
	return events
}

func version1IsRead(e *env) {
	ctx := e.Context()
	e.loadFixture()
	e.ok(e.close())
	e.open()
	clicks, visits := e.counter(e.store, counter.Options{Consumer: "q"}), e.rollup(e.store, rollup.Options{Consumer: "q", Dimensions: dimensions})
	if a, b := clicks.NextOffset(), visits.NextOffset(); a != 2500 || b != 2500 {
		e.Errorf("the offsets are %d and %d, want 2500", a, b)
	}
	e.totals(map[string]int64{"hot": 1234, "\x00\xff": -5})
	events := fixtureEvents()
	e.queryMatches(rollup.Query{Key: "k", By: "referrer", Step: time.Minute}, events)

	more := rollup.Event{Key: "k", Time: noon, Values: []string{"DE", ""}, Visitor: "new"}
	e.ok(visits.AddAt(ctx, 2500, more))
	e.ok(visits.Close(ctx))
	e.ok(clicks.AddWait(ctx, "hot", 1))
	e.totals(map[string]int64{"hot": 1235})
	e.queryMatches(rollup.Query{Key: "k"}, append(events, more))
}

func (e *env) loadFixture() {
	read := func(name string) []byte {
		b, err := os.ReadFile("testdata/v1/" + name)
		e.ok(err)
		return b
	}
	switch {
	case e.sql != nil:
		statements := "DROP TABLE heatsink_cells_v1;\nDROP TABLE heatsink_writers_v1;\n" + string(read(e.place.Kind+".sql"))
		for statement := range strings.SplitSeq(strings.TrimSpace(statements), ";\n") {
			_, err := e.sql.Exec(statement)
			e.ok(err)
		}
	case e.redis != nil:
		var commands [][][]byte
		e.ok(json.Unmarshal(read("redis.json"), &commands))
		for _, command := range commands {
			args := make([]any, len(command))
			for i, arg := range command {
				args[i] = string(arg)
			}
			e.ok(e.redis.Do(e.Context(), args...).Err())
		}
	default:
		var rows []table.Row
		e.ok(json.Unmarshal(read("table.json"), &rows))
		e.ok(e.table().Put(e.Context(), rows...))
	}
}

// records returns how many writers the store has a record of.
func (e *env) records() (n int) {
	switch {
	case e.sql != nil:
		e.ok(e.sql.QueryRow("SELECT count(*) FROM heatsink_writers_v1").Scan(&n))
	case e.redis != nil:
		count, err := e.redis.HLen(e.Context(), "heatsink:v1:{test}:writers").Result()
		e.ok(err)
		n = int(count)
	default:
		for _, err := range e.table().Scan(e.Context(), table.Query{Prefix: []byte("w1")}) {
			e.ok(err)
			n++
		}
	}
	return n
}
