package analyze

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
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

// columns are the names that a file has for what is needed. Each may be empty.
type columns struct{ time, date, owner, op string }

func (in *reading) readRows(ctx context.Context, file *rowfile.File, opts Options) error {
	rows, err := file.Rows(namesOr(opts.Key, keyNames)...)
	if missing, ok := errors.AsType[*rowfile.NoKeyError](err); ok && opts.Key == "" {
		missing.Wanted = []string{"key"}
		return fmt.Errorf("%w; name the key column with --key", missing)
	} else if err != nil {
		return err
	}
	in.format = rows.Format
	var cols columns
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
		if in.lines++; in.lines == 1 {
			if cols, err = in.findColumns(row, opts); err != nil {
				return err
			}
		}
		if strings.TrimSpace(row.Key) == "" {
			in.skip(row.Line)
			continue
		}
		e := entry{keyName: apiv1.UnescapeKey(row.Key), ownerName: value(row, cols.owner)}
		e.line, e.access = row.Line, in.accessOf(value(row, cols.op))
		if in.timed {
			text := value(row, cols.time)
			if cols.date != "" && isTimeOfDay(text) {
				text = value(row, cols.date) + " " + text
			}
			if e.at, in.timed = clock.parse(text); !in.timed {
				in.notes = append(in.notes, fmt.Sprintf("line %d: %.40q is neither an ISO 8601 time nor a number, so rows are taken in the file's order", row.Line, text))
			}
		}
		in.add(e)
	}
	return context.Cause(ctx)
}

func (in *reading) findColumns(first rowfile.Row, opts Options) (columns, error) {
	var names []string
	for _, field := range first.Fields {
		names = append(names, field.Name)
	}
	find := func(given, usual string) string {
		if i := rowfile.Find(names, namesOr(given, usual)); i >= 0 {
			return names[i]
		}
		return ""
	}
	cols := columns{time: find(opts.Time, timeNames), date: find("", "date"), owner: find(opts.Tenant, tenantNames), op: find("", opNames)}
	if opts.Tenant != "" && cols.owner == "" {
		return cols, &rowfile.NoKeyError{Wanted: []string{opts.Tenant}, Found: names, Line: first.Line}
	}
	if cmp.Or(opts.Time, "none") != "none" && cols.time == "" {
		return cols, &rowfile.NoKeyError{Wanted: []string{opts.Time}, Found: names, Line: first.Line}
	}
	if cols.owner != "" {
		in.ownerKind = "tenant"
	} else if cols.owner = find("", clientNames); cols.owner != "" {
		in.ownerKind = "client"
	}
	in.timed = cols.time != ""
	return cols, nil
}

func namesOr(given, usual string) []string {
	if given != "" {
		return []string{given}
	}
	return strings.Fields(usual)
}

func value(row rowfile.Row, column string) string {
	if i := slices.IndexFunc(row.Fields, func(f rowfile.Field) bool { return f.Name == column }); i >= 0 {
		return strings.TrimSpace(row.Fields[i].Value)
	}
	return ""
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
