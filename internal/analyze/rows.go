package analyze

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/heatsink/heatsink/internal/rowfile"
)

// The usual names of columns, likeliest first.
const (
	keyNames    = "key row_key cache_key partition_key path url uri request_uri row object id"
	timeNames   = "timestamp ts time datetime event_time created_at date"
	tenantNames = "tenant tenant_id account account_id customer customer_id org org_id shop shop_id"
	clientNames = "client client_id user user_id remote_addr client_ip ip"
	opNames     = "op operation command cmd method verb action"
)

// Columns are those that were read from CSV or JSON Lines, as the file names them.
type Columns struct {
	Key       string `json:"key"`
	Time      string `json:"time,omitempty"`
	Date      string `json:"date,omitempty"` // goes with a Time that has only the time of day
	Tenant    string `json:"tenant,omitempty"`
	Client    string `json:"client,omitempty"`
	Operation string `json:"operation,omitempty"`
}

// String lists the columns, as in: key "path", time "ts".
func (c Columns) String() string {
	parts := []string{fmt.Sprintf("key %.60q", c.Key)}
	others := [][2]string{{"time", c.Time}, {"tenant", c.Tenant}, {"client", c.Client}, {"operation", c.Operation}}
	for _, column := range others {
		if column[1] != "" {
			parts = append(parts, fmt.Sprintf("%s %.60q", column[0], column[1]))
		}
	}
	return strings.Join(parts, ", ")
}

func (in *reading) readRows(ctx context.Context, file *rowfile.File, opts Options) error {
	rows, err := file.Rows(namesOr(opts.Key, keyNames)...)
	if missing, ok := errors.AsType[*rowfile.NoKeyError](err); ok && opts.Key == "" {
		missing.Wanted = []string{"key"}
		return fmt.Errorf("%w; name the key column with --key", missing)
	} else if err != nil {
		return err
	}
	in.format, in.notes = rows.Format, rows.Notes
	if err := in.findColumns(rows, opts); err != nil {
		return err
	}
	cols := in.columns
	owner := cmp.Or(cols.Tenant, cols.Client)
	var clock timeParser
	for ctx.Err() == nil {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		// The key may be the time or the tenant as well.
		row.Fields = append(row.Fields, rowfile.Field{Name: rows.KeyColumn, Value: row.Key})
		in.lines++
		if strings.TrimSpace(row.Key) == "" {
			in.skip(row.Line)
			continue
		}
		e := entry{keyName: row.Key, ownerName: value(row, owner)}
		e.line, e.access = row.Line, in.accessOf(value(row, cols.Operation))
		if in.timed {
			e.at = in.timeOf(row, &clock)
		}
		in.add(e)
	}
	return context.Cause(ctx)
}

// timeOf gives a row with no time that of its neighbour.
func (in *reading) timeOf(row rowfile.Row, clock *timeParser) int64 {
	text := value(row, in.columns.Time)
	if text == "" {
		return clock.last
	}
	if in.columns.Date != "" && isTimeOfDay(text) {
		text = value(row, in.columns.Date) + " " + text
	}
	clock.last, in.timed = clock.parse(text)
	if !in.timed {
		in.notes = append(in.notes, fmt.Sprintf("line %d: %.40q is neither an ISO 8601 time nor a number, "+
			"so rows are taken in the file's order", row.Line, text))
	}
	if !clock.begun {
		clock.begun = true
		for i := range in.sampler.entries {
			in.sampler.entries[i].at = clock.last
		}
	}
	return clock.last
}

func (in *reading) findColumns(rows *rowfile.Rows, opts Options) error {
	find := func(given, usual string) string {
		if i := rowfile.Find(rows.Columns, namesOr(given, usual)); i >= 0 {
			return rows.Columns[i]
		}
		return ""
	}
	cols := Columns{Key: rows.KeyColumn, Tenant: find(opts.Tenant, tenantNames), Operation: find("", opNames)}
	if opts.Tenant != "" && cols.Tenant == "" {
		return rows.Lacks(opts.Tenant)
	}
	if opts.Time != "none" {
		cols.Time, cols.Date = find(opts.Time, timeNames), find("", "date")
		if opts.Time != "" && cols.Time == "" {
			return rows.Lacks(opts.Time)
		}
	}
	switch client := find("", clientNames); {
	case opts.TenantKey != "":
		cols.Tenant = ""
	case cols.Tenant != "":
		in.ownerKind = "tenant"
	case client != "":
		cols.Client, in.ownerKind = client, "client"
	}
	in.columns, in.timed = cols, cols.Time != ""
	return nil
}

func namesOr(given, usual string) []string {
	if given != "" {
		return []string{given}
	}
	return strings.Fields(usual)
}

func value(row rowfile.Row, column string) string {
	if column == "" {
		return ""
	}
	return strings.TrimSpace(row.Value(column))
}

// accessOf knows the usual names of operations in HTTP, SQL, HBase and Redis.
func (in *reading) accessOf(op string) access {
	switch strings.ToLower(op) {
	case "r", "read", "select", "head", "gets":
		return read
	case "w", "write", "put", "post", "patch", "insert", "update", "upsert", "delete", "increment", "add":
		return write
	}
	return redisAccess(in.commands.Lookup([][]byte{[]byte(op)}))
}
