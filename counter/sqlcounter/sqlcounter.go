// Package sqlcounter keeps counters and rollups in PostgreSQL, MySQL, MariaDB or
// SQLite, through the [sql.DB] that a program already has. It imports no driver.
//
// Use it to keep counts beside the rest of your data, with the same backups.
// A flush is one transaction, as durable as the database makes any commit. Keys
// and values are sent as parameters and stored as bytes.
package sqlcounter

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/tally"
)

// Open returns a store in db. It creates the tables heatsink_cells_v1 and
// heatsink_writers_v1 if they are missing, and otherwise needs no right to.
func Open(ctx context.Context, db *sql.DB, dialect Dialect) (*counter.Store, error) {
	var err error
	if db == nil {
		err = errors.New("the database is nil")
	}
	phrases, known := dialects[dialect]
	if !known {
		err = errors.Join(err, fmt.Errorf("the dialect must be postgres, mysql or sqlite, not %q", dialect))
	}
	b := &backend{db: db, dialect: dialect, sql: phrases}
	if err == nil {
		err = b.prepare(ctx)
	}
	if err == nil && dialect == MySQL {
		err = b.each(ctx, db, "SELECT @@session.wait_timeout", nil, []any{&b.waitTimeout}, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("sqlcounter: %w", err)
	}
	return tally.NewStore(b, nil), nil
}

type backend struct {
	db      *sql.DB
	dialect Dialect
	sql     phrases
	// waitTimeout is what MySQL's setting is put back to after a transaction.
	waitTimeout int64
}

func (b *backend) prepare(ctx context.Context) error {
	probe := func() error {
		_, err := b.exec(ctx, b.db, "SELECT 1 FROM "+cells+", "+writers+" WHERE 1 = 0")
		return err
	}
	if probe() == nil {
		return nil
	}
	var failed error
	for _, create := range b.sql.schema() {
		// On PostgreSQL this fails if another process is creating the same table.
		_, err := b.exec(ctx, b.db, create)
		failed = cmp.Or(failed, err)
	}
	err := probe()
	if err != nil && failed != nil {
		return fmt.Errorf("creating the tables: %w", failed)
	}
	return err
}

// runner is the database, or a connection that is in a transaction.
type runner interface {
	ExecContext(ctx context.Context, query string, args ...any) (sql.Result, error)
	QueryContext(ctx context.Context, query string, args ...any) (*sql.Rows, error)
}

func (b *backend) exec(ctx context.Context, on runner, query string, args ...any) (sql.Result, error) {
	return on.ExecContext(ctx, b.dialect.bind(query), args...)
}

// each scans every row of a query into dest, and then calls visit if that is not nil.
func (b *backend) each(ctx context.Context, on runner, query string, args, dest []any, visit func() error) error {
	rows, err := on.QueryContext(ctx, b.dialect.bind(query), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		err = rows.Scan(dest...)
		if err == nil && visit != nil {
			err = visit()
		}
		if err != nil {
			return err
		}
	}
	return rows.Err()
}

// transact does without sql.Tx, whose Commit takes no context: with MySQL's
// driver, a commit whose answer is lost would never return.
func (b *backend) transact(ctx context.Context, f func(tx runner) error) error {
	conn, err := b.db.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	do := func(statement string) error {
		_, err := conn.ExecContext(ctx, statement)
		return err
	}
	// tidy keeps a connection out of the pool unless it is as it was found.
	tidy := func(statement string) {
		if do(statement) != nil {
			_ = conn.Raw(func(any) error { return driver.ErrBadConn })
		}
	}
	if b.dialect == MySQL {
		defer tidy(mysqlLeash(b.waitTimeout))
		if err := do(mysqlLeash(leashSeconds)); err != nil {
			return err
		}
	}
	err = do(b.sql.begin)
	if err == nil {
		err = f(conn)
	}
	if err == nil {
		err = do("COMMIT")
	}
	if err != nil {
		tidy("ROLLBACK")
	}
	return err
}

// record returns a writer's record, which is zero if there is none.
func (b *backend) record(ctx context.Context, on runner, name string) (r tally.Record, err error) {
	err = b.each(ctx, on, "SELECT owner, seq, next_offset FROM "+writers+" WHERE name = ?",
		[]any{[]byte(name)}, []any{&r.Owner, &r.Seq, &r.Next}, nil)
	return r, err
}

// Claim is a transaction so that a proxy which sends reads to replicas keeps this one on the primary.
func (b *backend) Claim(ctx context.Context, r tally.Record) (next int64, err error) {
	// The upsert waits for a flush of the last owner that is still committing.
	// MySQL assigns from left to right, so seq comes before owner.
	owner := b.dialect.incoming("owner")
	upsert := "INSERT INTO " + writers + " (name, owner, seq, next_offset, expires) VALUES (?, ?, 0, 0, ?)" +
		b.dialect.onConflict("name") +
		"seq = CASE WHEN " + writers + ".owner = " + owner + " THEN " + writers + ".seq ELSE 0 END, owner = " + owner
	err = b.transact(ctx, func(tx runner) error {
		// The leash goes on before the record is locked.
		if _, err := b.exec(ctx, tx, "SELECT 1 FROM (SELECT 1) one WHERE 1 = 1"+b.sql.leash); err != nil {
			return err
		}
		if _, err := b.exec(ctx, tx, upsert, []byte(r.Name), r.Owner, r.Expires); err != nil {
			return err
		}
		stored, err := b.record(ctx, tx, r.Name)
		if err == nil && stored.Owner != r.Owner {
			return errors.New("the record just written was not read back; is a replica answering?")
		}
		next = stored.Next
		return err
	})
	return next, err
}

func (b *backend) Apply(ctx context.Context, r tally.Record, changes []tally.Cell) error {
	return b.transact(ctx, func(tx runner) error {
		// This locks the record, so a repeat waits here to learn how the first try ended.
		const step = "UPDATE " + writers + " SET seq = ?, next_offset = ?, expires = ?" +
			" WHERE name = ? AND owner = ? AND seq = ?"
		result, err := b.exec(ctx, tx, step+b.sql.leash,
			r.Seq, r.Next, r.Expires, []byte(r.Name), r.Owner, r.Seq-1)
		if err != nil {
			return err
		}
		n, err := result.RowsAffected()
		if err != nil {
			return err
		}
		if n == 1 {
			return b.add(ctx, tx, changes)
		}
		stored, err := b.record(ctx, tx, r.Name)
		if err == nil && (stored.Owner != r.Owner || stored.Seq != r.Seq) {
			return tally.ErrFenced
		}
		return err
	})
}

func (b *backend) Release(ctx context.Context, name string) error {
	_, err := b.exec(ctx, b.db, "DELETE FROM "+writers+" WHERE name = ?", []byte(name))
	return err
}

// Sweep deletes by name, because on MySQL a DELETE that scans locks the records of live writers too.
func (b *backend) Sweep(ctx context.Context, now time.Time) error {
	const expired = "expires > 0 AND expires < ?"
	var name []byte
	var names []any
	const query = "SELECT name FROM " + writers + " WHERE " + expired + " LIMIT 100"
	err := b.each(ctx, b.db, query, []any{now.Unix()}, []any{&name}, func() error {
		names = append(names, name)
		return nil
	})
	if err == nil && len(names) > 0 {
		sweep := "DELETE FROM " + writers + " WHERE name IN (" + list("?", ", ", len(names)) + ") AND " + expired
		_, err = b.exec(ctx, b.db, sweep, append(names, now.Unix())...)
	}
	return err
}
