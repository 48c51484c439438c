package countertest

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/rediscounter"
	"github.com/heatsink/heatsink/counter/sqlitecounter"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/test/testenv"
)

func (e *env) awaitHeld(relay *testenv.Relay, d testenv.Direction) {
	e.Helper()
	testenv.Eventually(e, "bytes to be held", func() error {
		if !relay.Holding(d) {
			return errors.New("not yet")
		}
		return nil
	})
}

// The writer's machine dies with a hot row locked, and the database is never told.
func aVanishedWriterFreesItsRows(e *env) {
	ctx, relay := e.Context(), testenv.StartRelay(e, e.place.At)
	far, err := place{e.place.Kind, relay.Addr}.open(ctx)
	e.ok(err)
	e.Cleanup(func() { _ = far.close() })
	far.sql.SetMaxOpenConns(1)
	settings := func() (s string) {
		e.ok(far.sql.QueryRowContext(ctx, map[string]string{
			"postgres": "SHOW idle_in_transaction_session_timeout", "mysql": "SELECT @@session.wait_timeout",
		}[e.place.Kind]).Scan(&s))
		return s
	}
	before, c := settings(), e.counter(far.store, counter.Options{Split: 1})
	if e.ok(c.AddWait(ctx, "k", 1)); settings() != before {
		e.Fatalf("a flush changed the connection's timeout from %s to %s", before, settings())
	}

	const parameter = "only the upsert has this"
	relay.HoldReplyTo(parameter)
	e.ok(c.Add(ctx, parameter, 1))
	e.awaitHeld(relay, testenv.ToClient)
	relay.Blackhole()
	testenv.Eventually(e, "another writer to get the row", func() error {
		r := tally.Record{Name: e.name, Owner: 1}
		_, err := e.backend().Claim(ctx, r)
		e.ok(err)
		r.Seq++
		return e.backend().Apply(ctx, r, []tally.Cell{e.cell(parameter, 10)})
	})
	e.ok(c.Close(ctx))
	e.totals(map[string]int64{parameter: 11})
}

// If the client sent a claim twice, the copy that was held up could later take
// the consumer back from a successor, for a process whose offset is out of date.
func aLateClaimCountsNothingTwice(e *env) {
	ctx, relay, opts := e.Context(), testenv.StartRelay(e, e.place.At), counter.Options{Consumer: "q", Interval: time.Minute}
	client := redis.NewClient(&redis.Options{Addr: relay.Addr, ReadTimeout: 500 * time.Millisecond})
	defer client.Close()
	var store *counter.Store
	testenv.Eventually(e, "a connection", func() (err error) {
		store, err = rediscounter.Open(ctx, client, "test")
		return err
	})
	relay.HoldOpen(testenv.ToServer)
	old, refused := counter.New(ctx, store, e.name, opts)

	successor, message := e.counter(e.store, opts), counter.Delta{Key: "k", N: 1}
	e.ok(errors.Join(successor.AddAt(ctx, 0, message), successor.Close(ctx)))
	record := func() string { return e.redis.HGet(ctx, "heatsink:v1:{test}:writers", "counter/"+e.name+"/q").Val() }
	before := record()
	relay.Restore()
	testenv.Eventually(e, "the held claim to arrive", func() error {
		if record() == before {
			return errors.New("not yet")
		}
		return nil
	})
	if refused == nil {
		e.ok(old.AddAt(ctx, 0, message))
		_ = old.Close(ctx)
	}
	e.totals(map[string]int64{"k": 1})
}

func TestProcessesCanCreateASQLiteFileTogether(t *testing.T) {
	e := &env{T: t}
	for round := range 10 {
		path := filepath.Join(t.TempDir(), fmt.Sprint(round, ".db"))
		e.together(8, func(int) error {
			store, err := sqlitecounter.Open(t.Context(), path)
			if err != nil {
				return err
			}
			return store.Close()
		})
	}
}
