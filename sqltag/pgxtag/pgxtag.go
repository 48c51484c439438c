// Package pgxtag names a PostgreSQL session after the job and tenant that it works for.
//
// Statements stay as they are, so each is prepared once for all tenants. The price is one
// round trip whenever a connection passes to another job or tenant. A transaction keeps
// the tags of the context that began it.
package pgxtag

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/multitracer"

	"github.com/heatsink/heatsink/sqltag"
)

// Configure makes connections follow the tags of [sqltag.With]. It works for pgx, for pgxpool,
// and for database/sql through stdlib.OpenDB. Call it after setting a tracer of your own.
func Configure(config *pgx.ConnConfig) {
	if config.Tracer == nil {
		config.Tracer = namer{}
		return
	}
	config.Tracer = multitracer.New(namer{}, config.Tracer)
}

// namer is a tracer, because that is the one hook that sees both the context and the connection.
type namer struct{}

func (namer) TraceQueryStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceQueryStartData) context.Context {
	return name(ctx, conn)
}

func (namer) TraceBatchStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceBatchStartData) context.Context {
	return name(ctx, conn)
}

func (namer) TraceCopyFromStart(ctx context.Context, conn *pgx.Conn, _ pgx.TraceCopyFromStartData) context.Context {
	return name(ctx, conn)
}

func (namer) TraceQueryEnd(context.Context, *pgx.Conn, pgx.TraceQueryEndData)       {}
func (namer) TraceBatchQuery(context.Context, *pgx.Conn, pgx.TraceBatchQueryData)   {}
func (namer) TraceBatchEnd(context.Context, *pgx.Conn, pgx.TraceBatchEndData)       {}
func (namer) TraceCopyFromEnd(context.Context, *pgx.Conn, pgx.TraceCopyFromEndData) {}

// ownName is the key under which a connection keeps the name that it had before any tag.
const ownName = "heatsink.application_name"

func name(ctx context.Context, conn *pgx.Conn) context.Context {
	session := conn.PgConn()
	const idle = 'I'
	if session.TxStatus() != idle {
		return ctx
	}
	current := session.ParameterStatus("application_name")
	own, tagged := session.CustomData()[ownName].(string)
	want := sqltag.From(ctx).SessionName()
	switch {
	case want == "" && !tagged:
		return ctx
	case want == "":
		want = own
		delete(session.CustomData(), ownName)
	case !tagged:
		session.CustomData()[ownName] = current
	}
	if want != current {
		// If this fails, so does the app's statement, with an error that the app expects.
		const set = "SELECT set_config('application_name', $1, false)"
		_, _ = session.ExecParams(ctx, set, [][]byte{[]byte(want)}, nil, nil, nil).Close()
	}
	return ctx
}
