package sqlwatch

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// mysqlTextSize is how many characters of a statement are read, and all that performance_schema keeps.
const mysqlTextSize = 1024

type mysqlServer struct {
	db *sql.DB

	account, grants string
	mariaDB         bool
	// innodbLocks says that information_schema has the row locks, as on MariaDB and before MySQL 8.
	innodbLocks bool
	// Whether performance_schema may be read, and whether it holds anything.
	schemaGranted, schemaOn bool
	processlist             string

	last   map[int64]*seen
	innodb innodbReading
}

func openMySQL(u *url.URL) (*mysqlServer, error) {
	timed, query := *u, u.Query()
	query.Set("timeout", cmp.Or(query.Get("timeout"), connectTimeout.String()))
	timed.RawQuery, timed.Path = query.Encode(), "" // no database is needed, so none must be granted
	db, err := probe.OpenMySQL(&timed)
	if err != nil {
		return nil, err
	}
	db.SetMaxOpenConns(1)
	return &mysqlServer{db: db}, nil
}

func (m *mysqlServer) close() { _ = m.db.Close() }

// each marks a query as ours.
func (m *mysqlServer) each(ctx context.Context, query string, into []any, row func()) error {
	return probe.Each(ctx, m.db, probe.Mark+query, into, row)
}

func mysqlError(err error) uint16 {
	if e, ok := errors.AsType[*mysql.MySQLError](err); ok {
		return e.Number
	}
	return 0
}

// The server's numbers for errors.
const (
	noSuchSession   = 1094
	notOwner        = 1095
	privilegeNeeded = 1227
	noSuchStatement = 1957
)

var mayKill = regexp.MustCompile(`(?m)^GRANT .*\b(ALL PRIVILEGES|SUPER|CONNECTION[ _]ADMIN)\b.* ON \*\.\* `)

func (m *mysqlServer) inspect(ctx context.Context) (f facts, err error) {
	var version, account, grant, grants string
	err = m.each(ctx, "SELECT VERSION(), CURRENT_USER(), @@max_connections, @@performance_schema",
		[]any{&version, &account, &f.allowed, &m.schemaOn}, func() {})
	if err == nil {
		err = m.each(ctx, "SHOW GRANTS", []any{&grant}, func() { grants += grant + "\n" })
	}
	if err != nil {
		return f, err
	}
	if m.grants != "" && m.grants != grants {
		// A global grant reaches only new connections.
		m.db.SetMaxIdleConns(0)
		m.db.SetMaxIdleConns(1)
	}
	at := max(strings.LastIndex(account, "@"), 0)
	f.user, m.grants = account[:at], grants
	m.account = "'" + f.user + "'@'" + strings.TrimPrefix(account[at:], "@") + "'"
	m.mariaDB = strings.Contains(version, "MariaDB")
	m.innodbLocks = m.mariaDB || strings.HasPrefix(version, "5.")
	if !mayKill.MatchString(grants) {
		f.cannotCancel = m.cannotKill().Error()
	}

	readable := func(table string) bool {
		return m.each(ctx, "SELECT 1 FROM performance_schema."+table+" LIMIT 0", nil, nil) == nil
	}
	m.schemaGranted = !m.innodbLocks && readable("data_lock_waits") && readable("threads")
	m.processlist = "information_schema.processlist"
	// The other takes a global mutex on MySQL.
	if m.schemaOn && !m.innodbLocks && readable("processlist") {
		m.processlist = "performance_schema.processlist"
	}
	switch {
	case m.innodbLocks:
	case !m.schemaOn:
		f.warning = "who blocks whom can only be guessed, as performance_schema is off"
	case !m.schemaGranted:
		f.warning = "who blocks whom can only be guessed: " +
			probe.MissingGrant("SELECT ON performance_schema.*", m.account).Error()
	}
	return f, nil
}

func (m *mysqlServer) cannotKill() error {
	if m.mariaDB {
		return probe.MissingGrant("CONNECTION ADMIN ON *.*", m.account)
	}
	return probe.MissingGrant("CONNECTION_ADMIN ON *.*", m.account)
}

// list reads the sessions that meet a condition.
func (m *mysqlServer) list(ctx context.Context, where string) (map[int64]*seen, error) {
	// MySQL subtracts whole seconds, which can make a statement seem older than it is by nearly one.
	age, statementID := "GREATEST(time - 1, 0) * 1000", "0"
	if m.mariaDB {
		age, statementID = "time_ms", "query_id"
	}
	query := fmt.Sprintf(`SELECT id, COALESCE(user, ''), COALESCE(host, ''), command, COALESCE(state, ''), %s, %s,
		COALESCE(LEFT(info, %[3]d), ''), IF(CHAR_LENGTH(info) > %[3]d, RIGHT(info, %[3]d), ''),
		COALESCE(LENGTH(info), 0)
		FROM %s WHERE %s`, age, statementID, mysqlTextSize, m.processlist, where)
	var (
		row            seen
		command, state string
		millis         float64
		size           int
		sessions       = map[int64]*seen{}
	)
	into := []any{
		&row.ID, &row.User, &row.connection, &command, &state, &millis, &row.began,
		&row.text.head, &row.text.tail, &size,
	}
	err := m.each(ctx, query, into, func() {
		s := row
		s.Age = time.Duration(millis * float64(time.Millisecond))
		s.text.cut = s.text.tail != "" || cutBySchema(size) && strings.HasPrefix(m.processlist, "performance")
		if size >= 1<<16-4 {
			s.text.tail = "" // the server has cut it, so this is not its end
		}
		s.setMySQLState(command, state)
		// MySQL's whole seconds cannot tell.
		s.justRan = m.mariaDB && s.State == Idle && s.Age < loopPause
		sessions[s.ID] = &s
	})
	return sessions, err
}

func cutBySchema(size int) bool { return size > mysqlTextSize-4 }

func (s *seen) setMySQLState(command, state string) {
	s.State, s.Wait, s.client = Running, WaitCPU, true
	switch {
	case command == "Sleep":
		s.State, s.Wait = Idle, WaitIdle
	case strings.HasPrefix(command, "Binlog Dump"), strings.HasPrefix(command, "Slave"), s.User == "system user":
		s.Protected, s.background, s.client = replication, true, s.User != "system user"
	case command == "Daemon":
		s.Protected, s.background, s.client = maintenance, true, false
	case s.text.head == "":
		s.background = true // it is signing in or out, or is between statements
	case state == "User lock", state == "Waiting for table flush",
		strings.HasPrefix(state, "Waiting for") && strings.HasSuffix(state, " lock"):
		s.State, s.Wait, s.awaits = Waiting, WaitLock, state
	case state == "User sleep":
		s.Wait = WaitSleep
	case state == "Sending to client", state == "Writing to net", strings.Contains(state, "semi-sync"):
		s.Wait = WaitNetwork
	case state == "Commit", state == "waiting for handler commit":
		s.Wait = WaitIO
	}
}

func (m *mysqlServer) sessions(ctx context.Context) (map[int64]*seen, error) {
	sessions, err := m.list(ctx, "id <> CONNECTION_ID()")
	if err == nil {
		err = m.addTransactions(ctx, sessions)
	}
	if err == nil && m.schemaOn {
		err = m.recallStatements(ctx, sessions)
	}
	if err == nil {
		err = m.catchStatements(ctx, sessions)
	}
	m.last = sessions
	return sessions, err
}

// recallStatements gives idle transactions, and sessions that have just run one, their last statements.
func (m *mysqlServer) recallStatements(ctx context.Context, sessions map[int64]*seen) error {
	idle := maps.Clone(sessions)
	maps.DeleteFunc(idle, func(_ int64, s *seen) bool {
		return s.State != IdleInTransaction && (s.State != Idle || s.Age >= loopPause)
	})
	if len(idle) == 0 {
		return nil
	}
	var (
		id     int64
		head   string
		recent bool
	)
	// The timer counts picoseconds, and is at the present for a statement that runs.
	query := fmt.Sprintf(`SELECT processlist_id, sql_text, COALESCE(timer_end + %d >
			(SELECT MAX(timer_end) FROM performance_schema.events_statements_current), 0)
		FROM performance_schema.threads JOIN performance_schema.events_statements_current USING (thread_id)
		WHERE sql_text IS NOT NULL AND processlist_id IN (%s)`, 1000*loopPause.Nanoseconds(), ids(idle))
	err := m.each(ctx, query, []any{&id, &head, &recent}, func() {
		s := idle[id]
		s.justRan, s.recalled = recent, true
		if recent || s.State == IdleInTransaction {
			s.text = text{head: head, cut: cutBySchema(len(head))}
		}
	})
	if mysqlError(err) != 0 {
		return nil // it is not granted, and earlier samples must do
	}
	return err
}

// catchStatements looks again, as often as costs little, at busy sessions that no sample has caught in a statement.
func (m *mysqlServer) catchStatements(ctx context.Context, sessions map[int64]*seen) error {
	unknown := maps.Clone(sessions)
	maps.DeleteFunc(unknown, func(id int64, s *seen) bool {
		before := m.last[id]
		return !s.justRan || s.text.head != "" || before == nil || before.streak.since.IsZero() || before.knownBusy()
	})
	const mostLooks, mostRows = 10, 500
	for looks := 1; len(unknown) > 0 && looks <= mostLooks && looks*len(sessions) < mostRows; looks++ {
		caught, err := m.list(ctx, "info IS NOT NULL AND id IN ("+ids(unknown)+")")
		if err != nil {
			return err
		}
		for id, s := range caught {
			unknown[id].text = s.text
			delete(unknown, id)
		}
	}
	return nil
}

func ids(sessions map[int64]*seen) string {
	var list []string
	for id := range sessions {
		list = append(list, fmt.Sprint(id))
	}
	return strings.Join(list, ",")
}
