package cli

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/table"
)

type snapshotCmd struct {
	Create snapshotCreateCmd `cmd:"" help:"Record a table as it is now, without copying its rows."`
	List   snapshotListCmd   `cmd:"" help:"List the snapshots, oldest first."`
	Stats  snapshotStatsCmd  `cmd:"" help:"Show a snapshot's size, and how much of it the table still shares."`
	Delete snapshotDeleteCmd `cmd:"" help:"Delete a snapshot."`
}

// snapshotArg is embedded by every command on one snapshot.
type snapshotArg struct {
	Name string `arg:"" help:"The snapshot."`
	dbFlag
}

type snapshotJSON struct {
	Name      string    `json:"name"`
	Table     string    `json:"table"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at,omitzero"`
}

func describeSnapshot(info table.SnapshotInfo) snapshotJSON {
	return snapshotJSON{info.Name, info.Table, info.Created.UTC(), info.Expires.UTC()}
}

func (s snapshotJSON) created() string {
	return fmt.Sprintf("%s (%s)", s.CreatedAt.Format(time.RFC3339), humanize.Time(s.CreatedAt))
}

func (s snapshotJSON) expires() string {
	if s.ExpiresAt.IsZero() {
		return "never"
	}
	return s.ExpiresAt.Format(time.RFC3339)
}

type snapshotCreateCmd struct {
	snapshotArg
	Table string `required:"" placeholder:"NAME" help:"The table."`
	TTL   string `name:"ttl" placeholder:"DURATION" help:"Let it expire after this long, such as 12h or 7d; by default it stays until deleted."`
}

func (*snapshotCreateCmd) Help() string {
	return `Read it with "heatsink table scan TABLE --snapshot NAME".

Examples:

  heatsink snapshot create nightly --table events --ttl 24h --db ./db`
}

func (c *snapshotCreateCmd) Run(ctx context.Context, con *console) error {
	ttl, err := parseTTL(c.TTL)
	if err != nil && c.TTL != "" {
		return usagef("--%v; leave it out to keep the snapshot until deleted", err)
	}
	made := snapshotJSON{Name: c.Name, Table: c.Table}
	err = c.withDB(func(db *table.DB) error {
		err := db.CreateSnapshot(ctx, c.Name, c.Table, ttl)
		if err != nil || !con.asJSON {
			return err
		}
		all, err := db.Snapshots(ctx)
		for _, info := range all {
			if info.Name == c.Name {
				made = describeSnapshot(info)
			}
		}
		return err
	})
	return con.done(err, made, "Created snapshot %s of table %s.", c.Name, c.Table)
}

// parseTTL takes days too, since snapshots and cells often live that long.
func parseTTL(text string) (time.Duration, error) {
	ttl, err := time.ParseDuration(text)
	if number, ok := strings.CutSuffix(text, "d"); ok {
		var days int64
		days, err = strconv.ParseInt(number, 10, 16)
		ttl = time.Duration(days) * 24 * time.Hour
	}
	if err != nil || ttl <= 0 {
		return 0, errors.New("ttl must be above zero and have a unit, such as 90m, 12h or 7d")
	}
	return ttl, nil
}

type snapshotListCmd struct{ dbFlag }

func (*snapshotListCmd) Help() string { return "Examples:\n\n  heatsink snapshot list --db ./db" }

func (c *snapshotListCmd) Run(ctx context.Context, con *console) error {
	return c.withDB(func(db *table.DB) error {
		all, err := db.Snapshots(ctx)
		if err != nil {
			return err
		}
		snapshots, rows := []snapshotJSON{}, [][]string{}
		for _, info := range all {
			s := describeSnapshot(info)
			snapshots, rows = append(snapshots, s), append(rows, []string{s.Name, s.Table, s.created(), s.expires()})
		}
		if con.asJSON {
			return con.json(map[string]any{"snapshots": snapshots})
		}
		return con.table([]string{"SNAPSHOT", "TABLE", "CREATED", "EXPIRES"}, rows)
	})
}

type snapshotStatsCmd struct{ snapshotArg }

func (*snapshotStatsCmd) Help() string {
	return `It counts files, not rows: after a compaction a snapshot shares less, though no row has changed.

Examples:

  heatsink snapshot stats nightly --db ./db`
}

type snapshotStatsJSON struct {
	snapshotJSON
	Files          int     `json:"files"`
	Bytes          int64   `json:"bytes"`
	SharedBytes    int64   `json:"shared_bytes"`
	SharedPercent  float64 `json:"shared_percent"`
	ExclusiveBytes int64   `json:"exclusive_bytes"`
	Warning        string  `json:"warning,omitempty"`
}

func (c *snapshotStatsCmd) Run(ctx context.Context, con *console) error {
	return c.withDB(func(db *table.DB) error {
		snapshot, err := db.OpenSnapshot(ctx, c.Name)
		if err != nil {
			return err
		}
		stats, err := snapshot.Stats(ctx)
		if err := errors.Join(err, snapshot.Close()); err != nil {
			return err
		}
		s := snapshotStatsJSON{
			snapshotJSON: describeSnapshot(snapshot.Info()), Files: stats.Files, Bytes: stats.Bytes,
			SharedBytes:    stats.SharedBytes,
			SharedPercent:  100 * float64(stats.SharedBytes) / float64(max(stats.Bytes, 1)),
			ExclusiveBytes: stats.ExclusiveBytes, Warning: stats.Warning,
		}
		if s.Warning != "" {
			con.notef("Warning: %s.", s.Warning)
		}
		if con.asJSON {
			return con.json(s)
		}
		size := func(n int64) string { return humanize.IBytes(uint64(n)) }
		return con.table(nil, [][]string{
			{"snapshot", s.Name},
			{"table", s.Table},
			{"created", s.created()},
			{"expires", s.expires()},
			{"size", size(s.Bytes) + " in " + count(int64(s.Files), "file")},
			{"shared with the table", fmt.Sprintf("%s (%.1f%%)", size(s.SharedBytes), s.SharedPercent)},
			{"held only by it", size(s.ExclusiveBytes)},
		})
	})
}

type snapshotDeleteCmd struct{ snapshotArg }

func (*snapshotDeleteCmd) Help() string {
	return "Examples:\n\n  heatsink snapshot delete nightly --db ./db"
}

func (c *snapshotDeleteCmd) Run(ctx context.Context, con *console) error {
	err := c.withDB(func(db *table.DB) error { return db.DeleteSnapshot(ctx, c.Name) })
	return con.done(err, map[string]string{"name": c.Name}, "Deleted snapshot %s.", c.Name)
}
