package countertest

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"modernc.org/sqlite"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/counter/sqlitecounter"
)

// A splitter is a proxy that sends reads outside a transaction to a replica, which here never catches up.
type splitter struct{ primary, replica string }

func (splitter) Driver() driver.Driver { return new(sqlite.Driver) }

func (s splitter) Connect(context.Context) (driver.Conn, error) {
	primary, err1 := s.Driver().Open(s.primary)
	replica, err2 := s.Driver().Open(s.replica)
	return &splitConn{Conn: primary, replica: replica}, errors.Join(err1, err2)
}

type splitConn struct {
	driver.Conn
	replica driver.Conn
	inTx    bool
}

func (c *splitConn) Prepare(query string) (driver.Stmt, error) {
	c.inTx = strings.HasPrefix(query, "BEGIN") || c.inTx && query != "COMMIT" && query != "ROLLBACK"
	if !c.inTx && strings.HasPrefix(query, "SELECT") {
		return c.replica.Prepare(query)
	}
	return c.Conn.Prepare(query)
}

func (c *splitConn) Close() error { return errors.Join(c.Conn.Close(), c.replica.Close()) }

func TestAConsumerDoesNotTakeItsOffsetFromAReplica(t *testing.T) {
	t.Parallel()
	e, ctx := &env{T: t, name: "likes"}, t.Context()
	s := splitter{filepath.Join(t.TempDir(), "primary.db"), filepath.Join(t.TempDir(), "replica.db")}
	for _, path := range []string{s.primary, s.replica} {
		store, err := sqlitecounter.Open(ctx, path)
		e.ok(err)
		e.ok(store.Close())
	}
	db := sql.OpenDB(s)
	defer db.Close()
	store, err := sqlcounter.Open(ctx, db, sqlcounter.SQLite)
	e.ok(err)

	for _, want := range []int64{0, 42} {
		c := e.counter(store, counter.Options{Consumer: "q"})
		if got := c.NextOffset(); got != want {
			t.Errorf("the consumer starts at %d, want %d", got, want)
		}
		e.ok(errors.Join(c.AddAt(ctx, 41, counter.Delta{Key: "k", N: 1}), c.Close(ctx)))
	}
}
