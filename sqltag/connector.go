package sqltag

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
)

// Connector returns a connector for [database/sql.OpenDB] that puts the comment of each
// context before its statements. A statement that the app prepares itself gets no comment:
// it outlives the context, and would carry one tenant's name for all.
func Connector(inner driver.Connector) driver.Connector { return connector{inner} }

type connector struct{ driver.Connector }

func (c connector) Connect(ctx context.Context) (driver.Conn, error) {
	inner, err := c.Connector.Connect(ctx)
	if err != nil {
		return nil, err
	}
	full, ok := inner.(fullConn)
	if !ok {
		err = fmt.Errorf("sqltag: the driver's %T does not take contexts; call Tags.Comment yourself", inner)
		return nil, errors.Join(err, inner.Close())
	}
	return &conn{fullConn: full}, nil
}

type fullConn interface {
	driver.Conn
	driver.ConnBeginTx
	driver.ConnPrepareContext
	driver.ExecerContext
	driver.QueryerContext
	driver.Pinger
	driver.SessionResetter
}

type conn struct {
	fullConn
	// declined is a statement that the driver would not run unprepared.
	// database/sql prepares it next, for a single use, so it may have a comment.
	declined string
}

func (c *conn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	result, err := c.fullConn.ExecContext(ctx, From(ctx).Comment(query), args)
	c.note(query, err)
	return result, err
}

func (c *conn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	rows, err := c.fullConn.QueryContext(ctx, From(ctx).Comment(query), args)
	c.note(query, err)
	return rows, err
}

func (c *conn) note(query string, err error) {
	if errors.Is(err, driver.ErrSkip) {
		c.declined = query
	}
}

func (c *conn) PrepareContext(ctx context.Context, query string) (driver.Stmt, error) {
	if query == c.declined {
		query = From(ctx).Comment(query)
	}
	c.declined = ""
	return c.fullConn.PrepareContext(ctx, query)
}

func (c *conn) CheckNamedValue(value *driver.NamedValue) error {
	if checker, ok := c.fullConn.(driver.NamedValueChecker); ok {
		return checker.CheckNamedValue(value)
	}
	return driver.ErrSkip
}

func (c *conn) IsValid() bool {
	validator, ok := c.fullConn.(driver.Validator)
	return !ok || validator.IsValid()
}
