package probe

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/stdlib"
)

type postgresServer struct {
	sqlServer
	user, port string
}

func openPostgres(u *url.URL) (Server, error) {
	config, err := pgx.ParseConfig(u.String())
	if err != nil {
		return nil, err
	}
	// No prepared statements, so that a pooler may stand in between.
	config.DefaultQueryExecMode = pgx.QueryExecModeExec
	config.RuntimeParams["application_name"] = cmp.Or(config.RuntimeParams["application_name"], Name)
	s := &postgresServer{user: pgx.Identifier{config.User}.Sanitize(), port: fmt.Sprint(config.Port)}
	s.sqlServer = newSQLServer(stdlib.OpenDB(*config), s.explain)
	return s, nil
}

var deniedObject = regexp.MustCompile(`^permission denied for (table|view|schema|function|database) "?([^"]+)`)

// explain adds the GRANT that would let a refused query through.
func (s *postgresServer) explain(_ context.Context, _ string, err error) error {
	e, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return err
	}
	m := deniedObject.FindStringSubmatch(e.Message)
	if m == nil {
		return err
	}
	grant := map[string]string{
		"table": "SELECT ON", "view": "SELECT ON", "schema": "USAGE ON SCHEMA",
		"function": "EXECUTE ON FUNCTION", "database": "CONNECT ON DATABASE",
	}[m[1]]
	return MissingGrant(grant+" "+m[2], s.user)
}

// scan selects columns from the statistics views. Those show NULL to a user who
// may not read them, which would pass for an idle server.
func (s *postgresServer) scan(ctx context.Context, columns string, into ...any) error {
	var allowed bool
	query := "SELECT pg_has_role('pg_read_all_stats', 'usage'), " + columns
	if err := s.db.QueryRowContext(ctx, query).Scan(append([]any{&allowed}, into...)...); err != nil {
		return s.explain(ctx, query, err)
	}
	if !allowed {
		return MissingGrant("pg_monitor", s.user)
	}
	return nil
}

const postgresAuroraLag = "SELECT coalesce(max(replica_lag_in_msec), 0) / 1000.0 FROM aurora_replica_status()"

var auroraRefusal = regexp.MustCompile(`Aurora|wal_level`)

// scanWAL is scan for the functions of the write-ahead log, which Aurora rejects.
func (s *postgresServer) scanWAL(ctx context.Context, columns string, into ...any) error {
	const notSupported = "0A000"
	err := s.scan(ctx, columns, into...)
	e, ok := errors.AsType[*pgconn.PgError](err)
	if ok && (e.Code == notSupported || auroraRefusal.MatchString(e.Message)) {
		return onAurora(err, postgresAuroraLag)
	}
	return err
}

const postgresSystem = "(SELECT system_identifier::text FROM pg_control_system())"

// postgresStream names a timeline. Each promotion starts a new one.
func postgresStream(system string, timeline int) string { return fmt.Sprint(system, "/", timeline) }

func (s *postgresServer) Head(ctx context.Context) (Head, error) {
	var (
		head     Head
		system   string
		timeline int
	)
	// Only what is flushed is sent. A standby that others follow sends what it has.
	err := s.scanWAL(ctx, postgresSystem+`, extract(epoch FROM pg_postmaster_start_time())::text,
		NOT pg_is_in_recovery(),
		(CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn()
			ELSE pg_current_wal_flush_lsn() END - '0/0')::text,
		CASE WHEN pg_is_in_recovery() THEN coalesce((SELECT received_tli FROM pg_stat_wal_receiver), 0)
			ELSE ('x' || left(pg_walfile_name(pg_current_wal_flush_lsn()), 8))::bit(32)::int END`,
		&system, &head.ID, &head.Writable, &head.Position, &timeline)
	head.Stream, head.At = postgresStream(system, timeline), time.Now()
	const promotions = 8
	for earlier := max(timeline-promotions, 1); earlier < timeline; earlier++ {
		head.Past = append(head.Past, postgresStream(system, earlier))
	}
	return head, err
}

func (s *postgresServer) Links(ctx context.Context) ([]Link, error) {
	var (
		link               Link
		system             string
		timeline           int
		standby, paused    bool
		status, host, port sql.NullString
	)
	err := s.scanWAL(ctx, postgresSystem+`, coalesce(received_tli, 0), pg_is_in_recovery(),
		CASE WHEN pg_is_in_recovery() THEN pg_is_wal_replay_paused() ELSE false END,
		coalesce(greatest(pg_last_wal_receive_lsn(), pg_last_wal_replay_lsn()) - '0/0', 0)::text,
		coalesce(pg_last_wal_replay_lsn() - '0/0', 0)::text,
		coalesce(extract(epoch FROM clock_timestamp() - pg_last_xact_replay_timestamp()), -1)::float8,
		status, sender_host, sender_port::text
		FROM (SELECT) AS one LEFT JOIN pg_stat_wal_receiver ON true`,
		&system, &timeline, &standby, &paused, &link.Received, &link.Applied, &link.Estimate, &status, &host, &port)
	switch {
	case err != nil:
		return nil, err
	case !standby:
		return nil, ErrNotReplica
	case status.String != "streaming":
		return nil, errors.New("replication not running; the standby is not streaming from its primary")
	}
	link.Stream, link.Source = postgresStream(system, timeline), net.JoinHostPort(host.String, port.String)

	// A primary may flush up to the end of a page, in the middle of a record, and
	// then go quiet. The standby cannot apply half a record, and is not behind.
	const page, longRecord = 8 << 10, 64 << 10
	if !paused && link.Received%page == 0 && link.Received-link.Applied < longRecord {
		link.Applied = link.Received
	}
	return []Link{link}, nil
}

// Replicas assumes the primary's port, since standbys do not report theirs.
func (s *postgresServer) Replicas(ctx context.Context) ([]string, error) {
	var aurora bool
	err := s.scan(ctx, `EXISTS (SELECT FROM pg_proc
		WHERE proname IN ('aurora_version', 'aurora_replica_status'))`, &aurora)
	if err != nil {
		return nil, err
	}
	if aurora {
		return nil, onAurora(errors.New("its readers are not standbys"), postgresAuroraLag)
	}
	// Logical subscribers are connected to a database. Backups and archivers stream as a standby does, but
	// replay nothing. A standby that is set to send no reports is known by its default name.
	t, err := s.table(ctx, `SELECT DISTINCT host(r.client_addr)
		FROM pg_stat_replication r JOIN pg_stat_activity a USING (pid)
		WHERE a.datid IS NULL AND r.state IN ('streaming', 'catchup') AND r.client_addr IS NOT NULL
			AND (r.replay_lsn IS NOT NULL OR r.application_name = 'walreceiver')`)
	var addrs []string
	for _, row := range t.rows {
		addrs = append(addrs, net.JoinHostPort(row[0].String, s.port))
	}
	return addrs, err
}

func (s *postgresServer) Running(ctx context.Context) (float64, error) {
	var n float64
	err := s.scan(ctx, `count(*) FROM pg_stat_activity
		WHERE state = 'active' AND backend_type IN ('client backend', 'parallel worker')`, &n)
	return n, err
}

func (s *postgresServer) HeartbeatAge(ctx context.Context, h Heartbeat) (float64, error) {
	ts := "max(ts)::timestamptz"
	if h.UTC {
		ts = "(max(ts)::timestamp AT TIME ZONE 'UTC')"
	}
	return s.heartbeatAge(ctx, h, "extract(epoch FROM clock_timestamp() - "+ts+")")
}
