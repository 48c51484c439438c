package cli

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/heatsink/heatsink/table"
)

// saltingTTL ends the snapshot of a salting that was killed, and is far longer than one takes.
const saltingTTL = 7 * 24 * time.Hour

type tableSaltCmd struct {
	tableArg
	Into string `arg:"" name:"new-name" help:"The table to create."`
	saltFlag
	Snapshot string      `placeholder:"NAME" help:"Copy this snapshot of the table. By default one is taken, then deleted."`
	FromSalt *table.Salt `placeholder:"SALT" help:"The salt that the keys have already, if the table was never adopted."`
	TempDir  string      `type:"existingdir" placeholder:"DIR" help:"Where to sort; it needs room for all the rows."`
}

func (*tableSaltCmd) Help() string {
	return `The new table gets the old one's families and settings, and every version of each cell with its
timestamp. ` +
		`It is then read back and compared with the snapshot. The old table is not changed, ` +
		`and what is written to it after the snapshot is not copied.

Examples:

  heatsink table salt events events_salted --salt hash:16 --db hbase://zk1`
}

func (c *tableSaltCmd) Run(ctx context.Context, con *console) error {
	var stats table.LoadStats
	err := c.withDB(func(db *table.DB) error {
		snapshot := c.Snapshot
		if snapshot == "" {
			snapshot = "heatsink-salt-" + rand.Text()[:10]
			if err := db.CreateSnapshot(ctx, snapshot, c.Name, saltingTTL); err != nil {
				return err
			}
			defer func() {
				if err := db.DeleteSnapshot(context.WithoutCancel(ctx), snapshot); err != nil {
					con.notef("Warning: %v; it expires by itself in a week.", err)
				}
			}()
		}
		return c.readSnapshot(ctx, db, snapshot, c.FromSalt, func(s *table.Snapshot) (err error) {
			report, stop := track(con, stats, copyStep)
			defer stop()
			stats, err = s.CopyTo(ctx, c.Into, c.Salt, table.LoadOptions{TempDir: c.TempDir, Progress: report})
			return err
		})
	})
	result := map[string]any{"name": c.Into, "from": c.Name, "salt": c.Salt.String(), "rows": stats.Loaded}
	return con.done(err, result, "Copied %s of %s into %s with salt %s, and checked every cell.",
		count(stats.Loaded, "row"), c.Name, c.Into, c.Salt)
}

func copyStep(stats table.LoadStats) step {
	if stats.Loaded > 0 && stats.Loaded == stats.Written {
		return step{"Checking", -1, count(stats.Loaded, "row")}
	}
	return loadStep(new(input), stats)
}
