package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/rowfile"
	"github.com/heatsink/heatsink/table"
)

type tableLoadCmd struct {
	keyedTableArg
	File    string `arg:"" help:"CSV with a header, or JSON Lines; gzip too; - for standard input."`
	Key     string `required:"" placeholder:"COLUMN" help:"The column that holds the row key. It is not stored as a cell."`
	TempDir string `type:"existingdir" placeholder:"DIR" help:"Where to sort; it needs room for all the rows. The default is the system's."`
}

func (*tableLoadCmd) Help() string {
	return `The whole file is read first, so a bad row loads nothing. An interrupted load says what it loaded, and is safe to run again.

Examples:

  heatsink table load users users.csv --key id --db ./db
  heatsink table load events events.jsonl.gz --key event_id --db hbase://zk1`
}

func (c *tableLoadCmd) Run(ctx context.Context, con *console) error {
	start := time.Now()
	in, err := openInput(ctx, con, c.File, errors.New("interrupted"))
	if err != nil {
		return err
	}
	defer in.close()
	var stats table.LoadStats
	err = c.withTable(ctx, func(t *table.Table) (err error) {
		stats, err = c.load(ctx, con, t, in)
		return err
	})
	if repeats := stats.Read - stats.Loaded; err == nil && repeats > 0 {
		con.notef("%s repeated an earlier key; the later values were kept.", count(repeats, "row"))
	}
	took := time.Since(start).Round(time.Millisecond)
	result := map[string]any{"table": c.Name, "rows_read": stats.Read, "rows_loaded": stats.Loaded, "seconds": took.Seconds()}
	return c.done(con, err, result, "Loaded %s into %s in %s.", count(stats.Loaded, "row"), c.Name, took)
}

func (c *tableLoadCmd) load(ctx context.Context, con *console, t *table.Table, in *input) (table.LoadStats, error) {
	source := &rowSource{in: in, key: func(text string) (string, error) { return c.key(ctx, t, text) }}
	if err := source.open(c.Key); err != nil {
		return table.LoadStats{}, fmt.Errorf("table %q: nothing was loaded: %w", c.Name, in.blame(err))
	}
	if n := source.rows.Skipped; n > 0 {
		con.notef("%s: skipped %s above the header.", in.name, count(int64(n), "row"))
	}

	var latest atomic.Pointer[table.LoadStats]
	latest.Store(&table.LoadStats{})
	defer showProgress(con.err, isTerminal(con.err), func() step { return loadStep(in, *latest.Load()) })()
	stats, err := t.Load(ctx, source.all, table.LoadOptions{
		TempDir:  c.TempDir,
		Progress: func(s table.LoadStats) { latest.Store(&s) },
	})
	// A full disk or a signal also stops a load at some line, through no fault of that line.
	if _, disk := errors.AsType[*fs.PathError](err); err != nil && source.refused > 0 && !disk && ctx.Err() == nil {
		err = in.blame(fmt.Errorf("line %d: %w", source.refused, err))
	}
	return stats, err
}

func loadStep(in *input, s table.LoadStats) step {
	switch {
	case s.Written == 0:
		return in.step(count(s.Read, "row"))
	case s.Loaded == 0:
		return step{"Writing", float64(s.Written) / float64(s.Read), count(s.Written, "row")}
	}
	return step{"Loading", float64(s.Loaded) / float64(s.Read), count(s.Loaded, "row")}
}

// A rowSource turns a file's rows into a table's.
type rowSource struct {
	in   *input
	key  func(text string) (string, error)
	rows *rowfile.Rows

	refused int // the line at which the load stopped taking rows, or 0
	row     table.Row
	bytes   []byte // holds row's key and values
}

func (s *rowSource) open(keyColumn string) error {
	file, err := rowfile.Open(s.in)
	if err == nil {
		s.rows, err = file.Rows(keyColumn)
	}
	return err
}

func (s *rowSource) all(yield func(table.Row, error) bool) {
	var last rowfile.Row
	for {
		next, err := s.rows.Next()
		if errors.Is(err, io.EOF) {
			if s.rows.Format != "csv" || !sheetTotal.MatchString(last.Key) {
				return
			}
			err = fmt.Errorf("line %d: the last row, %q, looks like a sheet's totals; delete it, or move it up if it is data", last.Line, last.Key)
		}
		if last = next; err == nil {
			if err = s.convert(next); err != nil {
				err = fmt.Errorf("line %d: %w", next.Line, err)
			}
		}
		if err != nil {
			yield(table.Row{}, s.in.blame(err))
			return
		}
		if !yield(s.row, nil) {
			s.refused = next.Line
			return
		}
	}
}

var (
	// roundedID is how a spreadsheet saves a long number. Many IDs round to the same one.
	roundedID  = regexp.MustCompile(`^\d([.,]\d+)?E\+[1-9]\d$`)
	sheetTotal = regexp.MustCompile(`^(Totals?|TOTALS?|(?i:grand total)):?$`)
)

func (s *rowSource) convert(from rowfile.Row) error {
	key := from.Key
	switch {
	case strings.TrimSpace(key) == "":
		return fmt.Errorf("the key, %q, is empty or missing", s.rows.KeyColumn)
	case strings.Contains(key, "E+") && roundedID.MatchString(key):
		return fmt.Errorf("key %s looks like a long ID that a spreadsheet has rounded; format the column as text and export it again", key)
	}
	key, err := s.key(key)
	if err != nil {
		return err
	}
	s.bytes = append(s.bytes[:0], key...)
	s.row = table.Row{Key: s.bytes, Cells: s.row.Cells[:0]}
	for _, field := range from.Fields {
		start := len(s.bytes)
		s.bytes = append(s.bytes, field.Value...)
		s.row.Cells = append(s.row.Cells, table.Cell{Column: field.Name, Value: s.bytes[start:]})
	}
	return nil
}
