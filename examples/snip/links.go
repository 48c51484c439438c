package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	_ "modernc.org/sqlite"             // the driver "sqlite"

	"github.com/heatsink/heatsink/counter/sqlcounter"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/shield"
)

const (
	logicalShards = 256
	sqliteFiles   = 4
	codeLength    = 8
)

// links keeps the rows. Snip has no tenants, so a link's code places it. The SQL suits both engines.
type links struct {
	dbs     []*sql.DB
	dialect sqlcounter.Dialect
	fleet   *shard.Fleet[*sql.DB]
}

func openLinks(ctx context.Context, cfg config, report heat.Reporter) (_ *links, err error) {
	l := &links{dialect: sqlcounter.Postgres}
	defer func() {
		if err != nil {
			_ = l.close(ctx)
		}
	}()
	driver, sources, connections := "pgx", cfg.postgres, 16
	if len(sources) == 0 {
		// SQLite has one writer, and callers queue more fairly for a connection than for its lock.
		driver, l.dialect, connections = "sqlite", sqlcounter.SQLite, 1
		sources, err = sqliteSources(cfg.data)
		if err != nil {
			return nil, err
		}
	}

	stores := map[string]*sql.DB{}
	opts := shard.FleetOptions{Name: "links", Report: report}
	for i, source := range sources {
		db, err := sql.Open(driver, source)
		if err != nil {
			return nil, err
		}
		db.SetMaxOpenConns(connections)
		db.SetMaxIdleConns(connections)
		first, end := i*logicalShards/len(sources), (i+1)*logicalShards/len(sources)
		r := shard.Range{First: first, Last: end - 1, Store: fmt.Sprint("db", i+1)}
		l.dbs, stores[r.Store], opts.Ranges = append(l.dbs, db), db, append(opts.Ranges, r)
		if err := prepare(ctx, db, r); err != nil {
			return nil, fmt.Errorf("database %d: %w", i+1, err)
		}
	}
	l.fleet, err = shard.NewFleet(ctx, stores, opts)
	return l, err
}

func sqliteSources(dir string) (sources []string, err error) {
	dir, err = filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	for i := range sqliteFiles {
		sources = append(sources, (&url.URL{
			Scheme: "file", Path: filepath.Join(dir, fmt.Sprintf("db%d.sqlite", i+1)),
			RawQuery: "_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate",
		}).String())
	}
	return sources, os.MkdirAll(dir, 0o750)
}

// prepare creates the tables. A database remembers its range, since another list of databases would lose links.
func prepare(ctx context.Context, db *sql.DB, r shard.Range) error {
	const create = `
		CREATE TABLE IF NOT EXISTS links (shard INTEGER, code TEXT, url TEXT NOT NULL, PRIMARY KEY (shard, code));
		CREATE TABLE IF NOT EXISTS link_shards (id INTEGER PRIMARY KEY, first INTEGER NOT NULL, last INTEGER NOT NULL)`
	if _, err := db.ExecContext(ctx, create); err != nil {
		return err
	}
	const claim = `INSERT INTO link_shards VALUES (1, $1, $2) ON CONFLICT DO NOTHING`
	if _, err := db.ExecContext(ctx, claim, r.First, r.Last); err != nil {
		return err
	}
	var first, last int
	if err := db.QueryRowContext(ctx, `SELECT first, last FROM link_shards`).Scan(&first, &last); err != nil {
		return err
	}
	if first != r.First || last != r.Last {
		return fmt.Errorf("it holds the shards %d-%d, not %d-%d: list the same databases as before, in the same order",
			first, last, r.First, r.Last)
	}
	return nil
}

// insert stores url under a new code.
func (l *links) insert(ctx context.Context, url string) (code string, err error) {
	for stored := int64(0); stored == 0 && err == nil; { // again, if the code was taken
		code = strings.ToLower(rand.Text()[:codeLength])
		err = l.fleet.Write(ctx, code, "", func(ctx context.Context, p shard.Place[*sql.DB]) error {
			const insert = `INSERT INTO links VALUES ($1, $2, $3) ON CONFLICT DO NOTHING`
			result, err := p.DB.ExecContext(ctx, insert, p.Shard, code, url)
			if err == nil {
				stored, err = result.RowsAffected()
			}
			return err
		})
	}
	return code, err
}

// find is the query that the shield guards.
func (l *links) find(ctx context.Context, code string) (url string, err error) {
	p, err := l.fleet.Read(ctx, code, "")
	if err != nil {
		return "", err
	}
	err = p.DB.QueryRowContext(ctx, `SELECT url FROM links WHERE shard = $1 AND code = $2`, p.Shard, code).Scan(&url)
	if errors.Is(err, sql.ErrNoRows) {
		return "", shield.ErrNotFound
	}
	return url, err
}

// first is the database that also holds the counts.
func (l *links) first() *sql.DB { return l.dbs[0] }

func (l *links) close(context.Context) (err error) {
	if l.fleet != nil {
		l.fleet.Close()
	}
	for _, db := range l.dbs {
		err = errors.Join(err, db.Close())
	}
	return err
}
