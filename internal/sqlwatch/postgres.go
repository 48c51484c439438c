package sqlwatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

type postgres struct {
	config *pgx.ConnConfig
	conn   *pgx.Conn

	user     string
	textSize int // where the server cuts a statement
	version  int
}

func openPostgres(u *url.URL) (*postgres, error) {
	config, err := pgx.ParseConfig(u.String())
	if err != nil {
		// The driver's own text quotes the URL.
		cause := cmp.Or(errors.Unwrap(err), errors.ErrUnsupported)
		return nil, fmt.Errorf("the URL's parameters are not valid: %w", cause)
	}
	// No prepared statements and no settings, so that a pooler may stand in between.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, connectTimeout)
	config.RuntimeParams["application_name"] = own
	return &postgres{config: config}, nil
}

func (p *postgres) close() {
	if p.conn != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = p.conn.Close(ctx)
	}
}

func (p *postgres) inspect(ctx context.Context) (f facts, err error) {
	if p.conn == nil || p.conn.IsClosed() {
		p.conn, err = pgx.ConnectConfig(ctx, p.config)
		if err != nil {
			return f, err
		}
	}
	var reads, signals bool
	err = p.conn.QueryRow(ctx, `SELECT current_user::text, quote_ident(current_user),
		pg_has_role('pg_read_all_stats', 'usage'), pg_has_role('pg_signal_backend', 'usage'),
		current_setting('max_connections')::int - current_setting('superuser_reserved_connections')::int
			- coalesce(current_setting('reserved_connections', true), '0')::int,
		pg_size_bytes(current_setting('track_activity_query_size'))::int, current_setting('server_version_num')::int`,
	).Scan(&f.user, &p.user, &reads, &signals, &f.allowed, &p.textSize, &p.version)
	switch {
	case err != nil:
		return f, err
	case !reads:
		return f, probe.MissingGrant("pg_monitor", p.user)
	case !signals:
		f.cannotCancel = probe.MissingGrant("pg_signal_backend", p.user).Error()
	}
	return f, nil
}

// micros is a time as a whole number, which can be compared exactly.
func micros(column string) string {
	return "coalesce((date_part('epoch', " + column + ") * 1e6)::int8, 0)"
}

// began is when a session's statement began, or its idleness.
var began = micros("CASE WHEN state = 'active' THEN query_start ELSE state_change END")

func (p *postgres) sessions(ctx context.Context) (map[int64]*seen, error) {
	leader := "coalesce(nullif(leader_pid, pid), 0)"
	if p.version < 13_00_00 {
		leader = "0"
	}
	rows, _ := p.conn.Query(ctx, `SELECT pid, `+leader+`, coalesce(backend_type, ''), coalesce(usename::text, ''),
		coalesce(application_name, ''), coalesce(state, ''), coalesce(wait_event_type, ''), coalesce(wait_event, ''),
		coalesce(query, ''), backend_xid IS NOT NULL, `+micros("backend_start")+`, `+micros("xact_start")+`, `+began+`,
		(SELECT `+micros("clock_timestamp()")+`) FROM pg_stat_activity WHERE pid <> pg_backend_pid()`)
	defer rows.Close() // They have the query's error too.
	sessions := map[int64]*seen{}
	for rows.Next() {
		var (
			s                           = new(seen)
			kind, state, waitType, wait string
			connected, transaction, now int64
		)
		err := rows.Scan(&s.ID, &s.leader, &kind, &s.User, &s.name, &state, &waitType, &wait,
			&s.text.head, &s.wrote, &connected, &transaction, &s.began, &now)
		if err != nil {
			return nil, err
		}
		if s.text.head == "<insufficient privilege>" {
			return nil, probe.MissingGrant("pg_monitor", p.user)
		}
		s.text.cut = len(s.text.head) >= p.textSize-utf8.UTFMax
		s.text.failed = strings.HasSuffix(state, "(aborted)")
		s.connection = strconv.FormatInt(connected, 10)
		if s.began != 0 {
			s.Age = time.Duration(max(now-s.began, 0)) * time.Microsecond
		}
		if transaction != 0 {
			s.transaction = strconv.FormatInt(transaction, 10)
			s.TransactionAge = time.Duration(max(now-transaction, 0)) * time.Microsecond
		}
		s.State, s.Wait = postgresState(state, waitType, wait)
		s.justRan = s.Wait == WaitIdle && s.Age < loopPause
		s.setPostgresKind(kind)
		sessions[s.ID] = s
	}
	return sessions, rows.Err()
}

func (s *seen) setPostgresKind(kind string) {
	switch {
	case kind == "client backend":
		s.client = true
	case kind == "parallel worker":
	case strings.HasPrefix(kind, "wal"), strings.Contains(kind, "replication"), kind == "startup":
		s.Protected, s.background, s.name = replication, true, cmp.Or(s.name, kind)
	default:
		s.Protected, s.name = maintenance, cmp.Or(s.name, kind)
		s.background = s.Wait == WaitSleep // autovacuum spends most of its time so, to spare the server
	}
}

func postgresState(state, waitType, wait string) (State, string) {
	switch {
	case strings.HasPrefix(state, "idle in transaction"):
		return IdleInTransaction, WaitIdle
	case state != "active" && state != "fastpath function call", waitType == "Activity":
		return Idle, WaitIdle
	case waitType == "Lock" && wait != "extend":
		return Waiting, WaitLock
	case waitType == "IO":
		return Running, WaitIO
	case waitType == "Client", wait == "SyncRep":
		return Running, WaitNetwork
	case waitType == "Timeout":
		return Running, WaitSleep
	case waitType == "LWLock", waitType == "BufferPin", waitType == "Lock":
		return Running, WaitLatch
	}
	return Running, WaitCPU
}

// findBlockers asks once for each queue, as all in it wait for the same holders. Each call of pg_blocking_pids
// holds up every lock in the server, and asking for each waiter would cost the square of their number.
func (p *postgres) findBlockers(ctx context.Context, sessions map[int64]*seen) error {
	if !slices.ContainsFunc(slices.Collect(maps.Values(sessions)), func(s *seen) bool { return s.State == Waiting }) {
		return nil
	}
	rows, _ := p.conn.Query(ctx, `SELECT array_agg(pid), pg_blocking_pids(min(pid)) FROM pg_locks WHERE NOT granted
		GROUP BY locktype, database, relation, page, tuple, virtualxid, transactionid::text,
			classid, objid, objsubid, mode`) // The rows have its error.
	var queue, ahead []int64
	_, err := pgx.ForEachRow(rows, []any{&queue, &ahead}, func() error {
		slices.Sort(queue)
		holders := slices.DeleteFunc(slices.Clone(ahead), func(id int64) bool {
			_, queued := slices.BinarySearch(queue, id)
			return queued
		})
		for _, id := range queue {
			if s := sessions[id]; s != nil {
				s.blockers = holders
			}
		}
		return nil
	})
	return err
}
