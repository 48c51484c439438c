package sqlcounter

import (
	"context"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/hll"
	"github.com/heatsink/heatsink/internal/tally"
)

// statementRows keeps a statement of dense sketches near 1 MiB.
const statementRows = 100

func appendSeries(args []any, s tally.Series) []any {
	return append(args, []byte(s.Name), []byte(s.Key), []byte(s.Dimension))
}

func appendPlace(args []any, c tally.Cell) []any {
	return append(appendSeries(args, c.Series), c.Bucket, []byte(c.Value))
}

// upsert returns a statement that inserts rows, each given by appendPlace and three more arguments,
// and runs assign on those that exist.
func (b *backend) upsert(args []any, assign string) string {
	return "INSERT INTO " + cells + " (" + cellKey + ", n, total, visitors) VALUES " +
		list("(?, ?, ?, ?, ?, ?, ?, ?)", ", ", len(args)/8) + b.dialect.onConflict(cellKey) + assign
}

func (b *backend) add(ctx context.Context, tx runner, changes []tally.Cell) error {
	for chunk := range slices.Chunk(changes, statementRows) {
		if err := b.addChunk(ctx, tx, chunk); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) addChunk(ctx context.Context, tx runner, changes []tally.Cell) error {
	var args, sketched []any
	for _, c := range changes {
		args = append(appendPlace(args, c), c.Count, c.Sum, nil)
		if c.Visitors != nil {
			sketched = appendPlace(sketched, c)
		}
	}
	upsert := b.upsert(args, b.dialect.add("n")+", "+b.dialect.add("total"))
	if len(sketched) > 0 && b.dialect != MySQL {
		// For a SELECT of many rows, PostgreSQL can keep a plan that scans the whole table.
		return b.mergeVisitors(ctx, tx, changes, upsert+" RETURNING "+cellKey+", visitors", args)
	}
	_, err := b.exec(ctx, tx, upsert, args...)
	if err != nil || len(sketched) == 0 {
		return err
	}
	where := list("("+inSeries+" AND bucket = ? AND val = ?)", " OR ", len(sketched)/5)
	return b.mergeVisitors(ctx, tx, changes, "SELECT "+cellKey+", visitors FROM "+cells+" WHERE "+where, sketched)
}

// mergeVisitors rewrites the sketches that a query returns. tx has changed their rows, and so holds them locked.
func (b *backend) mergeVisitors(ctx context.Context, tx runner, changes []tally.Cell, query string, args []any) error {
	var merged []any
	var c tally.Cell
	var key, dimension, value, stored []byte // a driver may give NULL for no bytes
	err := b.each(ctx, tx, query, args, []any{&c.Name, &key, &dimension, &c.Bucket, &value, &stored}, func() error {
		c.Key, c.Dimension, c.Value = string(key), string(dimension), string(value)
		i, found := slices.BinarySearchFunc(changes, c, tally.Compare)
		if !found {
			return fmt.Errorf("%s matched the key %q loosely; its columns must hold bytes", cells, c.Key)
		}
		if changes[i].Visitors == nil {
			return nil
		}
		union, err := hll.Union(stored, changes[i].Visitors)
		if union != nil {
			merged = append(appendPlace(merged, c), 0, 0, union)
		}
		return c.Blame(err)
	})
	if err == nil && len(merged) > 0 {
		_, err = b.exec(ctx, tx, b.upsert(merged, "visitors = "+b.dialect.incoming("visitors")), merged...)
	}
	return err
}

func (b *backend) Fold(ctx context.Context, s tally.Series) error {
	return b.transact(ctx, func(tx runner) error {
		// Only rows that were read under lock are deleted: another writer may be adding more.
		home, n := tally.Cell{Series: s}, int64(0)
		var value []byte
		var values []any
		const rows = cells + " WHERE " + inSeries + " AND bucket = 0"
		query := "SELECT val, n FROM " + rows + b.sql.leash + " ORDER BY val" + b.sql.forUpdate
		err := b.each(ctx, tx, query, appendSeries(nil, s), []any{&value, &n}, func() error {
			if len(value) > 0 {
				home.Count += n
				values = append(values, value)
			}
			return nil
		})
		if err != nil || len(values) == 0 {
			return err
		}
		_, err = b.exec(ctx, tx, "DELETE FROM "+rows+" AND val IN ("+list("?", ", ", len(values))+")",
			append(appendSeries(nil, s), values...)...)
		if err != nil {
			return err
		}
		return b.add(ctx, tx, []tally.Cell{home})
	})
}

// Trim deletes one series at a time, so that it locks little and each statement can use the primary key.
func (b *backend) Trim(ctx context.Context, name string, last int64) error {
	const old = " AND bucket BETWEEN 1 AND ?"
	const next = "SELECT DISTINCT item, dimension FROM " + cells + " WHERE name = ? AND item >= ?" + old +
		" ORDER BY item, dimension LIMIT ?"
	const trim = "DELETE FROM " + cells + " WHERE " + inSeries + old
	var key, dimension []byte
	for from := ""; ; from = string(key) {
		var page []tally.Series
		err := b.each(ctx, b.db, next,
			[]any{[]byte(name), []byte(from), last, statementRows}, []any{&key, &dimension}, func() error {
				page = append(page, tally.Series{Name: name, Key: string(key), Dimension: string(dimension)})
				return nil
			})
		if err != nil {
			return err
		}
		for _, s := range page {
			if _, err := b.exec(ctx, b.db, trim, append(appendSeries(nil, s), last)...); err != nil {
				return err
			}
		}
		if len(page) < statementRows {
			return nil
		}
	}
}

func (b *backend) Read(ctx context.Context, s tally.Series, first, last int64, visit func(tally.Cell) error) error {
	c := tally.Cell{Series: s}
	var value, stored []byte
	const query = "SELECT bucket, val, n, total, visitors FROM " + cells + " WHERE " + inSeries +
		" AND bucket BETWEEN ? AND ?"
	return b.each(ctx, b.db, query,
		append(appendSeries(nil, s), first, last), []any{&c.Bucket, &value, &c.Count, &c.Sum, &stored}, func() error {
			c.Value = string(value)
			if err := c.SetVisitors(stored); err != nil {
				return err
			}
			return visit(c)
		})
}
