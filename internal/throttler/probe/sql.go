package probe

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
)

// maxRows bounds what a probe reads of a result.
const maxRows = 10_000

// sqlServer is what MySQL and PostgreSQL have in common.
type sqlServer struct {
	db *sql.DB
	// explain adds the remedy to an error from the server, if there is one.
	explain func(ctx context.Context, query string, err error) error
}

func newSQLServer(db *sql.DB, explain func(context.Context, string, error) error) sqlServer {
	db.SetMaxOpenConns(1)
	return sqlServer{db, explain}
}

func (s sqlServer) Close() { _ = s.db.Close() }

// Each runs a query, and calls row after scanning each row into the same places.
func Each(ctx context.Context, db *sql.DB, query string, into []any, row func()) error {
	rows, err := db.QueryContext(ctx, query)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(into...); err != nil {
			return err
		}
		row()
	}
	return rows.Err()
}

// table is a result as text, since SHOW statements differ in their columns and
// users' queries in their types.
type table struct {
	columns []string
	rows    [][]sql.NullString
}

func (s sqlServer) table(ctx context.Context, query string) (table, error) {
	t, err := s.read(ctx, query)
	if err != nil {
		return table{}, s.explain(ctx, query, err)
	}
	return t, nil
}

func (s sqlServer) read(ctx context.Context, query string) (t table, err error) {
	rows, err := s.db.QueryContext(ctx, Mark+query)
	if err != nil {
		return t, err
	}
	defer rows.Close()
	t.columns, err = rows.Columns()
	if err != nil {
		return t, err
	}
	for rows.Next() {
		if len(t.rows) == maxRows {
			return t, fmt.Errorf("the query returned over %d rows", maxRows)
		}
		row, cells := make([]sql.NullString, len(t.columns)), make([]any, len(t.columns))
		for i := range row {
			cells[i] = &row[i]
		}
		if err := rows.Scan(cells...); err != nil {
			return t, err
		}
		t.rows = append(t.rows, row)
	}
	return t, rows.Err()
}

// number returns the highest value of a result with one column, or of a SHOW
// statement's names and values.
func (t table) number() (float64, error) {
	column := 0
	switch {
	case len(t.columns) == 2 && strings.EqualFold(t.columns[0], "Variable_name"):
		column = 1
	case len(t.columns) != 1:
		return 0, fmt.Errorf("the query returned %d columns; it must return one", len(t.columns))
	}
	if len(t.rows) == 0 {
		return 0, errors.New("the query returned no row")
	}
	var worst float64
	for i, row := range t.rows {
		if !row[column].Valid {
			return 0, errors.New("the query returned NULL")
		}
		value, err := parseNumber(row[column].String)
		if err != nil {
			return 0, err
		}
		if i == 0 || value > worst {
			worst = value
		}
	}
	return worst, nil
}

func (s sqlServer) Query(ctx context.Context, query string) (float64, error) {
	t, err := s.table(ctx, query)
	if err != nil {
		return 0, err
	}
	return t.number()
}

// heartbeatAge judges each of the heartbeat's rows with the expression age.
func (s sqlServer) heartbeatAge(ctx context.Context, h Heartbeat, age string) (float64, error) {
	rows := []string{h.Table}
	if len(h.ServerIDs) > 0 {
		rows = nil
	}
	for _, id := range h.ServerIDs {
		rows = append(rows, fmt.Sprintf("%s WHERE server_id = %d", h.Table, id))
	}
	worst := 0.0
	for _, from := range rows {
		t, err := s.table(ctx, "SELECT "+age+" FROM "+from)
		if err != nil {
			return 0, err
		}
		seconds, err := t.number()
		if err != nil {
			return 0, fmt.Errorf("there is no heartbeat in %s: %w", from, err)
		}
		// A clock that is ahead would hide that much lag.
		if seconds < -1 {
			return 0, fmt.Errorf("the heartbeat in %s is %.0f s in the future; check the clocks, and the setting utc",
				from, -seconds)
		}
		worst = max(worst, seconds)
	}
	return worst, nil
}
