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

// upsert inserts rows, each given by appendPlace and three more arguments, and runs assign on those that exist.
func (b *backend) upsert(ctx context.Context, tx runner, args []any, assign string) error {
	if len(args) == 0 {
		return nil
	}
	_, err := b.exec(ctx, tx, "INSERT INTO "+cells+" ("+cellKey+", n, total, visitors) VALUES "+
		list("(?, ?, ?, ?, ?, ?, ?, ?)", ", ", len(args)/8)+b.dialect.onConflict(cellKey)+assign, args...)
	return err
}

func (b *backend) add(ctx context.Context, tx runner, changes []tally.Cell) error {
	assign := b.dialect.add("n") + ", " + b.dialect.add("total")
	for chunk := range slices.Chunk(changes, statementRows) {
		var args []any
		var sketched []tally.Cell
		for _, c := range chunk {
			args = append(appendPlace(args, c), c.Count, c.Sum, nil)
			if c.Visitors != nil {
				sketched = append(sketched, c)
			}
		}
		if err := b.upsert(ctx, tx, args, assign); err != nil {
			return err
		}
		if err := b.mergeVisitors(ctx, tx, sketched); err != nil {
			return err
		}
	}
	return nil
}

// mergeVisitors rewrites the sketches of rows that tx has just changed, and so holds locked.
func (b *backend) mergeVisitors(ctx context.Context, tx runner, changes []tally.Cell) error {
	if len(changes) == 0 {
		return nil
	}
	var places, merged []any
	for _, c := range changes {
		places = appendPlace(places, c)
	}
	var c tally.Cell
	var key, dimension, value, stored []byte // a driver may give NULL for no bytes
	err := b.each(ctx, tx, "SELECT "+cellKey+", visitors FROM "+cells+" WHERE "+list("("+inSeries+" AND bucket = ? AND val = ?)", " OR ", len(changes)),
		places, []any{&c.Name, &key, &dimension, &c.Bucket, &value, &stored}, func() error {
			c.Key, c.Dimension, c.Value = string(key), string(dimension), string(value)
			i, found := slices.BinarySearchFunc(changes, c, tally.Compare)
			if !found {
				return fmt.Errorf("%s matched the key %q loosely; its columns must hold bytes", cells, c.Key)
			}
			union, err := hll.Union(stored, changes[i].Visitors)
			if union != nil {
				merged = append(appendPlace(merged, c), 0, 0, union)
			}
			return c.Blame(err)
		})
	if err != nil {
		return err
	}
	return b.upsert(ctx, tx, merged, "visitors = "+b.dialect.incoming("visitors"))
}

func (b *backend) Fold(ctx context.Context, s tally.Series) error {
	return b.transact(ctx, func(tx runner) error {
		// Only rows that were read under lock are deleted: another writer may be adding more.
		home, n := tally.Cell{Series: s}, int64(0)
		var value []byte
		var values []any
		err := b.each(ctx, tx, "SELECT val, n FROM "+cells+" WHERE "+inSeries+" AND bucket = 0"+b.dialect.leash()+" ORDER BY val"+b.dialect.forUpdate(),
			appendSeries(nil, s), []any{&value, &n}, func() error {
				if len(value) > 0 {
					home.Count += n
					values = append(values, value)
				}
				return nil
			})
		if err != nil || len(values) == 0 {
			return err
		}
		_, err = b.exec(ctx, tx, "DELETE FROM "+cells+" WHERE "+inSeries+" AND bucket = 0 AND val IN ("+list("?", ", ", len(values))+")",
			append(appendSeries(nil, s), values...)...)
		if err != nil {
			return err
		}
		return b.add(ctx, tx, []tally.Cell{home})
	})
}

func (b *backend) Read(ctx context.Context, s tally.Series, first, last int64, visit func(tally.Cell) error) error {
	c := tally.Cell{Series: s}
	var value, stored []byte
	return b.each(ctx, b.db, "SELECT bucket, val, n, total, visitors FROM "+cells+" WHERE "+inSeries+" AND bucket BETWEEN ? AND ?",
		append(appendSeries(nil, s), first, last), []any{&c.Bucket, &value, &c.Count, &c.Sum, &stored}, func() error {
			c.Value = string(value)
			if err := c.SetVisitors(stored); err != nil {
				return err
			}
			return visit(c)
		})
}
