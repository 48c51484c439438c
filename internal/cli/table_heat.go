package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/table"
)

type tableHeatCmd struct {
	tableArg
	readSaltFlag
	For time.Duration `placeholder:"DURATION" help:"Watch for this long instead of showing the totals."`
}

func (*tableHeatCmd) Help() string {
	return `Skew is the busiest region's requests over the mean: 1 is even. The totals count from the table's
creation, or on HBase from each region's opening.

Examples:

  heatsink table heat events --db ./db
  heatsink table heat events --for 30s --db hbase://zk1`
}

type heatJSON struct {
	Table   string       `json:"table"`
	Skew    float64      `json:"skew"`
	Regions []regionJSON `json:"regions"`
}

type regionJSON struct {
	Start    string `json:"start"`
	End      string `json:"end"`
	Server   string `json:"server,omitempty"`
	Reads    uint64 `json:"reads"`
	Writes   uint64 `json:"writes"`
	Requests uint64 `json:"requests"`
}

func (c *tableHeatCmd) Run(ctx context.Context, con *console) error {
	if c.For < 0 {
		return usagef("--for must be above zero")
	}
	// Heat does not depend on the salt, and to check one against the keys would add reads to it.
	err := c.withDB(func(db *table.DB) error {
		_, err := db.Salt(ctx, c.Name)
		return err
	})
	if errors.Is(err, table.ErrNoSalt) {
		c.Salt = new(table.None())
	} else if err != nil {
		return err
	}
	return c.withTable(ctx, c.Salt, func(t *table.Table) error {
		heat, err := t.Heat(ctx, c.For)
		result := heatJSON{Table: c.Name, Skew: heat.Skew}
		for _, r := range heat.Regions {
			result.Regions = append(result.Regions, regionJSON{
				Start: apiv1.EscapeKey(string(r.Start)), End: apiv1.EscapeKey(string(r.End)),
				Server: r.Server, Reads: r.Reads, Writes: r.Writes, Requests: r.Reads + r.Writes,
			})
		}
		return show(con, result, err, printHeat)
	})
}

func printHeat(con *console, heat heatJSON) {
	var total, busiest uint64
	var writtenOnHBase bool
	for _, r := range heat.Regions {
		total, busiest = total+r.Requests, max(busiest, r.Requests)
		writtenOnHBase = writtenOnHBase || r.Server != "" && r.Writes > 0
	}
	var rows [][]string
	for _, r := range heat.Regions {
		bar := strings.Repeat("#", int(barCells*r.Requests/max(busiest, 1)))
		share := fmt.Sprintf("%5.1f%% %s", 100*float64(r.Requests)/float64(max(total, 1)), bar)
		from, server := cmp.Or(r.Start, "(first)"), cmp.Or(r.Server, "local")
		rows = append(rows, []string{from, server, fmt.Sprint(r.Reads), fmt.Sprint(r.Writes), share})
	}
	con.table([]string{"REGION FROM", "SERVER", "READS", "WRITES", "SHARE"}, rows)
	if total == 0 {
		con.linef("No requests, so no skew. The rows of bulk loads and snapshot scans do not count.")
		return
	}
	regions := count(int64(len(rows)), "region")
	con.linef("Skew %.2f: the busiest region's requests over the mean of %s.", heat.Skew, regions)
	if writtenOnHBase {
		con.linef("READS includes the check that Heatsink makes of each row before it puts or deletes it.")
	}
}
