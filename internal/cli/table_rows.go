package cli

import (
	"bufio"
	"context"
	"errors"
	"iter"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/table"
)

type tablePutCmd struct {
	rowArg
	Cells []string `arg:"" name:"column=value" sep:"none" help:"The cells to set. Values are taken as typed."`
}

func (*tablePutCmd) Help() string {
	return `The row's other cells stay as they are.

Examples:

  heatsink table put users user-42 name=Ann city=Oslo --db ./db
  heatsink table put events '\x80\x00\x00\x01' kind=click --db ./db`
}

func (c *tablePutCmd) Run(ctx context.Context, con *console) error {
	var row table.Row
	for _, cell := range c.Cells {
		column, value, ok := strings.Cut(cell, "=")
		if !ok || column == "" {
			return usagef("%.60q is not COLUMN=VALUE", cell)
		}
		row.Cells = append(row.Cells, table.Cell{Column: column, Value: []byte(value)})
	}
	err := c.withRow(ctx, nil, func(t *table.Table, key []byte) error {
		for _, cell := range row.Cells {
			if err := t.CheckColumn(cell.Column); err != nil {
				return err
			}
		}
		row.Key = key
		return t.Put(ctx, row)
	})
	if err != nil || !con.asJSON {
		return err
	}
	return printRow(con, row)
}

type tableGetCmd struct {
	rowArg
	readSaltFlag
}

func (*tableGetCmd) Help() string {
	return "A missing row is a failure.\n\nExamples:\n\n  heatsink table get users user-42 --json --db ./db"
}

func (c *tableGetCmd) Run(ctx context.Context, con *console) error {
	return c.adviseSalt(c.withRow(ctx, c.Salt, func(t *table.Table, key []byte) error {
		row, err := t.Get(ctx, key)
		if err != nil {
			return err
		}
		return printRow(con, row)
	}))
}

type tableDeleteCmd struct {
	keyedTableArg
	Keys []string `arg:"" name:"key" sep:"none" help:"The rows' keys; \\xNN is a byte."`
}

func (*tableDeleteCmd) Help() string {
	return "A missing row is no failure.\n\nExamples:\n\n  heatsink table delete users user-42 --db ./db"
}

func (c *tableDeleteCmd) Run(ctx context.Context, con *console) error {
	err := c.withTable(ctx, nil, func(t *table.Table) error {
		var keys [][]byte
		for _, text := range c.Keys {
			key, err := c.key(ctx, t, text)
			if err != nil {
				return err
			}
			keys = append(keys, key)
		}
		return t.Delete(ctx, keys...)
	})
	if err != nil || !con.asJSON {
		return err
	}
	return con.json(map[string]any{"keys": c.Keys})
}

type tableIncrementCmd struct {
	rowArg
	Column string `arg:"" help:"The counter's column."`
	By     int64  `default:"1" placeholder:"N" help:"What to add; default ${default}. Write --by=-1 to subtract."`
}

func (*tableIncrementCmd) Help() string {
	return "A counter is eight bytes, as in HBase; --by 0 reads it.\n\n" +
		"Examples:\n\n  heatsink table increment users user-42 visits --db ./db"
}

func (c *tableIncrementCmd) Run(ctx context.Context, con *console) error {
	var sum int64
	err := c.withRow(ctx, nil, func(t *table.Table, key []byte) (err error) {
		sum, err = t.Increment(ctx, key, c.Column, c.By)
		return err
	})
	return con.done(err, map[string]int64{"value": sum}, "%d", sum)
}

type tableScanCmd struct {
	tableArg
	Prefix   string   `placeholder:"KEY" help:"Only keys that begin with this."`
	From     string   `placeholder:"KEY" help:"The lowest key, included."`
	To       string   `placeholder:"KEY" help:"The highest key, not included."`
	Reverse  bool     `help:"Highest key first. --from is still the lower bound."`
	Limit    int      `positive:"" placeholder:"N" help:"Stop after this many rows."`
	Snapshot string   `placeholder:"NAME" help:"Read this snapshot's files instead of the live table."`
	Family   []string `placeholder:"NAME" help:"Read only this family's columns; repeat it for more."`
	Column   []string `placeholder:"[FAMILY:]NAME" help:"Read only this column; repeat it for more."`
	readSaltFlag
}

func (*tableScanCmd) Help() string {
	return `Keys take \xNN escapes. What --json prints, "table load --key key" reads.

Examples:

  heatsink table scan events --prefix user-42: --reverse --limit 10 --db ./db
  heatsink table scan legacy --salt none --family info --column stats:views --db hbase://zk1
  heatsink table scan events --snapshot nightly --json --db hbase://zk1`
}

func (c *tableScanCmd) Run(ctx context.Context, con *console) error {
	q := table.Query{Prefix: rowKey(c.Prefix), From: rowKey(c.From), To: rowKey(c.To), Reverse: c.Reverse}
	q.Families, q.Columns, q.Limit = c.Family, c.Column, c.Limit
	if c.To != "" && string(q.From) > string(q.To) {
		return usagef("--from sorts after --to; it is the lower bound, with --reverse too")
	}
	if c.Snapshot == "" {
		err := c.withTable(ctx, c.Salt, func(t *table.Table) error { return printRows(con, t.Scan(ctx, q)) })
		return c.adviseSalt(err)
	}
	return c.withDB(func(db *table.DB) error {
		return c.readSnapshot(ctx, db, c.Snapshot, c.Salt, func(s *table.Snapshot) error {
			return printRows(con, s.Scan(ctx, q))
		})
	})
}

func printRows(con *console, rows iter.Seq2[table.Row, error]) error {
	out := bufio.NewWriterSize(con.out, 64<<10)
	buffered := &console{out: out, asJSON: con.asJSON}
	for row, err := range rows {
		if err == nil {
			err = printRow(buffered, row)
		}
		if err != nil {
			return errors.Join(err, out.Flush())
		}
	}
	return out.Flush()
}

type rowJSON struct {
	Key   string            `json:"key"`
	Cells map[string]string `json:"cells"`
	// Escaped says that each \xNN in the key, the columns and the values is a byte.
	Escaped bool `json:"escaped,omitempty"`
}

// newRowJSON escapes a row that has bytes which JSON would replace with U+FFFD,
// or a key that could not be pasted back as it is.
func newRowJSON(row table.Row) rowJSON {
	out := rowJSON{Key: apiv1.EscapeKey(string(row.Key)), Cells: make(map[string]string, len(row.Cells))}
	binary := func(cell table.Cell) bool { return !utf8.ValidString(cell.Column) || !utf8.Valid(cell.Value) }
	out.Escaped = out.Key != string(row.Key) || slices.ContainsFunc(row.Cells, binary)
	text := func(s string) string {
		if out.Escaped && (!utf8.ValidString(s) || strings.Contains(s, `\x`)) {
			return apiv1.EscapeKey(s)
		}
		return s
	}
	for _, cell := range row.Cells {
		out.Cells[text(cell.Column)] = text(string(cell.Value))
	}
	return out
}

// printRow prints a row on one line: its key, then each cell as column=value.
func printRow(con *console, row table.Row) error {
	if con.asJSON {
		return con.json(newRowJSON(row))
	}
	var line strings.Builder
	line.WriteString(apiv1.EscapeKey(string(row.Key)))
	for _, cell := range row.Cells {
		value := apiv1.Printable(string(cell.Value))
		if strings.ContainsAny(value, ` "`) {
			value = `"` + strings.ReplaceAll(value, `"`, `\"`) + `"`
		}
		line.WriteString("  " + cell.Column + "=" + value)
	}
	return con.linef("%s", line.String())
}
