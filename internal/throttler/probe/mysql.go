package probe

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"
)

type mysqlServer struct {
	sqlServer
	// who is learned on first use and forgotten on any error, since the next
	// connection may reach another server.
	who      *mysqlIdentity
	receipts map[string]receipts // by stream
}

type mysqlIdentity struct{ mariaDB, aurora bool }

// advise adds the way to read lag on Aurora to an error that comes of its having no replication.
func (who mysqlIdentity) advise(err error) error {
	if !who.aurora {
		return err
	}
	return onAurora(err, "SELECT MAX(replica_lag_in_milliseconds) / 1000 FROM information_schema.replica_host_status")
}

// OpenMySQL returns a pool of connections to mysql://user:password@host:port/database.
// The URL's query holds the driver's parameters, such as tls=true.
func OpenMySQL(u *url.URL) (*sql.DB, error) {
	connector, err := mysqlConnector(u)
	if err != nil {
		return nil, err
	}
	return sql.OpenDB(connector), nil
}

func mysqlConnector(u *url.URL) (driver.Connector, error) {
	config, err := mysql.ParseDSN("/?" + u.Query().Encode())
	if err != nil {
		return nil, err
	}
	config.Net, config.Addr = "tcp", Addr(MySQL, u)
	config.User, config.DBName = u.User.Username(), strings.TrimPrefix(u.Path, "/")
	config.Passwd, _ = u.User.Password()
	config.Logger = &mysql.NopLogger{}
	if config.TLS != nil && !config.TLS.InsecureSkipVerify {
		config.TLS.ServerName = u.Hostname()
	}
	return mysql.NewConnector(config)
}

// timeLimited has the server end slow queries. Hanging up does not, so those
// that we gave up on would pile up on a server that is already in trouble.
type timeLimited struct {
	driver.Connector
	limit time.Duration
}

func (c timeLimited) Connect(ctx context.Context) (driver.Conn, error) {
	conn, err := c.Connector.Connect(ctx)
	if execer, ok := conn.(driver.ExecerContext); ok && err == nil {
		// MariaDB obeys only the first comment, and MySQL only the second. A proxy may
		// refuse both, and a broken connection shows at its next use.
		const set = "SET /*M! max_statement_time = %.3f */ /*!50708 max_execution_time = %d */"
		_, _ = execer.ExecContext(ctx, fmt.Sprintf(set, c.limit.Seconds(), c.limit.Milliseconds()), nil)
	}
	return conn, err
}

func openMySQL(u *url.URL, timeout time.Duration) (Server, error) {
	connector, err := mysqlConnector(u)
	if err != nil {
		return nil, err
	}
	s := new(mysqlServer)
	// Well after our own deadline, since a query that is cut short may still give a number.
	s.sqlServer = newSQLServer(sql.OpenDB(timeLimited{connector, 2 * timeout}), s.explain)
	return s, nil
}

func (s *mysqlServer) identify(ctx context.Context) (mysqlIdentity, error) {
	if s.who == nil {
		t, err := s.table(ctx, "SHOW GLOBAL VARIABLES WHERE Variable_name IN ('version', 'aurora_version')")
		if err != nil {
			return mysqlIdentity{}, err
		}
		s.who = new(mysqlIdentity)
		for _, row := range t.rows {
			s.who.aurora = s.who.aurora || row[0].String == "aurora_version"
			s.who.mariaDB = s.who.mariaDB || strings.Contains(row[1].String, "MariaDB")
		}
	}
	return *s.who, nil
}

// show runs a statement, or its older spelling on a server that lacks it.
func (s *mysqlServer) show(ctx context.Context, statement, older string) (table, error) {
	const syntaxError = 1064
	t, err := s.read(ctx, statement)
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok && e.Number == syntaxError {
		return s.table(ctx, older)
	} else if err != nil {
		return t, s.explain(ctx, statement, err)
	}
	return t, nil
}

var (
	missingPrivilege = regexp.MustCompile(`([A-Z_][A-Z_ ]*) privilege\(s\)`)
	deniedTable      = regexp.MustCompile(`^SELECT command denied .* table (\S+)$`)
	deniedDatabase   = regexp.MustCompile(`for user (\S+) to database '(.*)'`)
)

// explain adds the GRANT that would let a refused query through.
func (s *mysqlServer) explain(ctx context.Context, query string, err error) error {
	s.who = nil
	e, ok := errors.AsType[*mysql.MySQLError](err)
	if !ok {
		return err
	}
	var grant string
	if m := missingPrivilege.FindStringSubmatch(e.Message); m != nil {
		// The server lists the widest privilege first; this is the last.
		grant = m[1] + " ON *.*"
	} else if m := deniedTable.FindStringSubmatch(e.Message); m != nil {
		// MySQL leaves out the database.
		name := strings.Trim(m[1], "'")
		if full := regexp.MustCompile("[\\w`]+\\.`?" + regexp.QuoteMeta(name) + "\\b`?").FindString(query); full != "" {
			name = full
		}
		grant = "SELECT ON " + name
	} else if m := deniedDatabase.FindStringSubmatch(e.Message); m != nil {
		return fmt.Errorf("%w; run GRANT SELECT ON `%s`.* TO %s", err, m[2], m[1])
	} else {
		return err
	}
	// A global GRANT reaches only new connections, so let go of this one.
	s.db.SetMaxIdleConns(0)
	defer s.db.SetMaxIdleConns(1)
	var account string
	failed := s.db.QueryRowContext(ctx, `SELECT CONCAT(QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', 1)), '@',
		QUOTE(SUBSTRING_INDEX(CURRENT_USER(), '@', -1)))`).Scan(&account)
	if failed != nil {
		return err
	}
	return MissingGrant(grant, account)
}

func (s *mysqlServer) Head(ctx context.Context) (Head, error) {
	who, err := s.identify(ctx)
	if err != nil {
		return Head{}, err
	}
	var t table
	if who.mariaDB {
		// Unlike SHOW MASTER STATUS, this needs no privilege.
		t, err = s.table(ctx, "SHOW GLOBAL STATUS LIKE 'Binlog_snapshot_%'")
	} else {
		t, err = s.show(ctx, "SHOW BINARY LOG STATUS", "SHOW MASTER STATUS")
	}
	var file, offset string
	switch {
	case err != nil:
		return Head{}, err
	case who.mariaDB && len(t.rows) == 2:
		file, offset = t.rows[0][1].String, t.rows[1][1].String
	case !who.mariaDB && len(t.rows) == 1:
		file, offset = t.rows[0][0].String, t.rows[0][1].String
	}
	if file == "" {
		return Head{}, who.advise(errors.New("it has no binary log, so it cannot be a primary"))
	}
	at := time.Now()
	head, err := s.describe(ctx, who)
	if err != nil {
		return Head{}, err
	}
	head.At = at
	head.Position, err = binlogPosition(file, offset)
	return head, err
}

// describe returns a Head but for its position. It asks each time, since an address may move to another server.
func (s *mysqlServer) describe(ctx context.Context, who mysqlIdentity) (Head, error) {
	query := "SELECT @@server_id, NOT @@read_only, @@server_uuid, @@global.gtid_executed"
	if who.mariaDB {
		query = `SELECT @@server_id, CONCAT(@@read_only) IN ('0', 'OFF'), CONCAT_WS(' ', @@hostname, @@port, @@datadir),
			CONCAT_WS(',', @@gtid_binlog_state, @@gtid_slave_pos)`
	}
	var (
		head  Head
		gtids string
	)
	if err := s.db.QueryRowContext(ctx, Mark+query).Scan(&head.Stream, &head.Writable, &head.ID, &gtids); err != nil {
		return Head{}, s.explain(ctx, query, err)
	}
	for gtid := range strings.SplitSeq(gtids, ",") {
		origin, _, _ := strings.Cut(strings.TrimSpace(gtid), ":") // UUID:RANGES
		if parts := strings.Split(origin, "-"); len(parts) == 3 {
			origin = parts[1] // DOMAIN-SERVER-SEQUENCE
		}
		if origin != head.Stream && origin != head.ID {
			head.Past = append(head.Past, origin)
		}
	}
	return head, nil
}

func (s *mysqlServer) Replicas(ctx context.Context) ([]string, error) {
	t, err := s.show(ctx, "SHOW REPLICAS", "SHOW SLAVE HOSTS")
	if err != nil {
		return nil, err
	}
	var addrs, ports []string
	unnamed := false
	for _, row := range t.rows {
		host, port := row[1].String, row[slices.Index(t.columns, "Port")].String
		if port == "0" {
			continue // a reader of the binary log that listens nowhere
		}
		addrs, ports = append(addrs, net.JoinHostPort(host, port)), append(ports, port)
		unnamed = unnamed || host == ""
	}
	if !unnamed {
		return addrs, nil
	}

	// MySQL names only replicas that set report_host. The connections have the
	// addresses, but nothing says which goes with which port.
	t, err = s.table(ctx, `SELECT DISTINCT REGEXP_REPLACE(host, ':[0-9]+$', '')
		FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'`)
	if err != nil {
		return nil, err
	}
	if len(t.rows) > len(addrs) {
		return nil, errors.New("a reader of the binary log cannot be told from the replicas; set report_host on each")
	}
	slices.Sort(ports)
	ports = slices.Compact(ports)
	if len(t.rows) == 0 || (len(t.rows) > 1 && len(ports) > 1) {
		return nil, errors.New("a replica gives no address; " +
			"set report_host on each or, if all use one port, run GRANT PROCESS ON *.* for this user")
	}
	addrs = nil
	for _, row := range t.rows {
		for _, port := range ports {
			addrs = append(addrs, net.JoinHostPort(row[0].String, port))
		}
	}
	return addrs, nil
}

func (s *mysqlServer) Running(ctx context.Context) (float64, error) {
	return s.Query(ctx, "SHOW GLOBAL STATUS LIKE 'Threads_running'")
}

// UndoBacklog is the query for the length of InnoDB's history list.
const UndoBacklog = "SELECT `count` FROM information_schema.innodb_metrics WHERE name = 'trx_rseg_history_len'"

func (s *mysqlServer) HeartbeatAge(ctx context.Context, h Heartbeat) (float64, error) {
	now := "NOW(6)"
	if h.UTC {
		now = "UTC_TIMESTAMP(6)"
	}
	return s.heartbeatAge(ctx, h, "TIMESTAMPDIFF(MICROSECOND, MAX(ts), "+now+") / 1e6")
}
