package cli

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/heatsink/heatsink/table"
)

type tableLoadCmd struct {
	keyedTableArg
	File    string `arg:"" help:"CSV with a header, or JSON Lines; gzip, zstd and bzip2 too; - for standard input."`
	Key     string `required:"" placeholder:"COLUMN" help:"The column that holds the row key. It is not stored as a cell."`
	TempDir string `type:"existingdir" placeholder:"DIR" help:"Where to sort; it needs room for all the rows. The default is the system's."`
	keyFileFlags
}

func (*tableLoadCmd) Help() string {
	return `The whole file is read first, so a bad row loads nothing. An interrupted load says what it loaded, and
is safe to run again.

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
	source := &rowSource{in: in, idKeys: c.IDKeys}
	err = c.withTable(ctx, nil, func(t *table.Table) (err error) {
		stats, err = c.load(ctx, con, t, source)
		return err
	})
	if err != nil {
		return err
	}
	stats.Read -= source.extraPieces
	if repeats := stats.Read - stats.Loaded; repeats > 0 {
		con.notef("%s repeated an earlier key; the later values were kept.", count(repeats, "row"))
	}
	if source.skipped > 0 {
		con.notef("Skipped %s with nothing but a key and nulls.", count(source.skipped, "row"))
	}
	if source.escapesLine > 0 {
		con.notef(`Keys with \xNN, first on line %d, were stored as text; --escaped-keys reads it as a byte.`,
			source.escapesLine)
	}
	took := time.Since(start).Round(time.Millisecond)
	result := map[string]any{
		"table": c.Name, "seconds": took.Seconds(),
		"rows_read": stats.Read + source.skipped, "rows_loaded": stats.Loaded, "rows_skipped": source.skipped,
	}
	return con.done(nil, result, "Loaded %s into %s in %s.", count(stats.Loaded, "row"), c.Name, took)
}

func (c *tableLoadCmd) load(
	ctx context.Context, con *console, t *table.Table, source *rowSource,
) (table.LoadStats, error) {
	in := source.in
	source.key = func(text string) (string, error) { return c.textKey(ctx, t, text) }
	if err := source.open(c.Key, c.keyFileFlags); err != nil {
		return table.LoadStats{}, fmt.Errorf("table %q: nothing was loaded: %w", c.Name, in.blame(err))
	}
	for _, note := range source.rows.Notes {
		con.notef("%s: %s.", in.name, note)
	}

	report, stop := track(con, table.LoadStats{}, func(s table.LoadStats) step { return loadStep(in, s) })
	defer stop()
	stats, err := t.Load(ctx, source.all, table.LoadOptions{TempDir: c.TempDir, Progress: report})
	// A full disk or a signal also stops a load at some line, through no fault of that line.
	_, disk := errors.AsType[*fs.PathError](err)
	if err != nil && source.refused > 0 && !disk && ctx.Err() == nil {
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
