package sqlwatch

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// stop uses one statement for all, as a starved server is slow to answer each.
func (p *postgres) stop(ctx context.Context, sessions map[int64]*seen) (stopped []int64, err error) {
	var (
		ids, starts []int64
		idle        []bool
	)
	for id, s := range sessions {
		ids, starts, idle = append(ids, id), append(starts, s.began), append(idle, s.State == IdleInTransaction)
	}
	stopped, err = p.signal(ctx, `
		SELECT pid, CASE WHEN idle THEN pg_terminate_backend(pid) ELSE pg_cancel_backend(pid) END
		FROM pg_stat_get_activity(NULL)
		JOIN unnest($1::int[], $2::int8[], $3::bool[]) AS seen (pid, began, idle) USING (pid)
		WHERE state LIKE CASE WHEN idle THEN 'idle in transaction%' ELSE 'active' END AND began = `+began,
		ids, starts, idle)
	if !errors.Is(err, errSuperuser) || len(sessions) == 1 {
		return stopped, err
	}
	for id, s := range sessions { // One that is out of reach must not shield the rest.
		if !slices.Contains(stopped, id) {
			one, _ := p.stop(ctx, map[int64]*seen{id: s})
			stopped = append(stopped, one...)
		}
	}
	return stopped, err
}

func (p *postgres) interrupt(ctx context.Context, loops map[int64]*seen) (caught []int64, err error) {
	var (
		ids         []int64
		names, tags []string
	)
	for id, s := range loops {
		ids, names, tags = append(ids, id), append(names, s.name), append(tags, s.statement.jobTag)
	}
	return p.signal(ctx, `SELECT pid, pg_cancel_backend(pid)
		FROM pg_stat_get_activity(NULL)
		JOIN unnest($1::int[], $2::text[], $3::text[]) AS seen (pid, name, tag) USING (pid)
		WHERE state = 'active' AND wait_event_type IS DISTINCT FROM 'Lock'
			AND application_name = name AND strpos(query, tag) > 0`, ids, names, tags)
}

var errSuperuser = errors.New("a session is a superuser's, whose statements only a superuser may cancel")

// signal runs a query that gives sessions and whether each got a signal, and returns those that did.
func (p *postgres) signal(ctx context.Context, query string, args ...any) (reached []int64, err error) {
	var (
		id   int64
		sent bool
	)
	rows, _ := p.conn.Query(ctx, query, args...) // The rows have its error.
	_, err = pgx.ForEachRow(rows, []any{&id, &sent}, func() error {
		if sent {
			reached = append(reached, id)
		}
		return nil
	})
	const denied = "42501"
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case !refused || refusal.Code != denied:
		return reached, err
	case strings.Contains(strings.ToLower(refusal.Message+refusal.Detail), "superuser"):
		return reached, errSuperuser
	}
	return reached, probe.MissingGrant("pg_signal_backend", p.user)
}
