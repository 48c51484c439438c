package testenv

import (
	"database/sql"
	"os/exec"
	"syscall"
	"time"
)

// SQLServer is a running MariaDB, MySQL or PostgreSQL server.
//
// It is reached through database/sql, so the test must import the driver:
// github.com/go-sql-driver/mysql or github.com/jackc/pgx/v5/stdlib.
type SQLServer struct {
	*Process
	Addr string
	// URL signs in as a user who may do anything.
	URL string
	// DB is connected as that user, to a database for the test's own tables.
	DB *sql.DB
}

// Exec runs statements one by one, and fails the test if one does.
func (s *SQLServer) Exec(statements ...string) {
	s.t.Helper()
	for _, statement := range statements {
		if _, err := s.DB.Exec(statement); err != nil {
			s.t.Fatalf("%s on %s: %v", statement, s.Addr, err)
		}
	}
}

// Await waits until query returns true or 1.
func (s *SQLServer) Await(query string) {
	s.t.Helper()
	Eventually(s.t, query+" on "+s.Addr, func() error {
		var ok bool
		if err := s.DB.QueryRow(query).Scan(&ok); err != nil || ok {
			return err
		}
		return sql.ErrNoRows
	})
}

func openDB(t T, driver, dsn string) *sql.DB {
	t.Helper()
	db, err := sql.Open(driver, dsn)
	must(t, err)
	db.SetMaxIdleConns(16)
	db.SetConnMaxIdleTime(time.Minute)
	t.Cleanup(func() { _ = db.Close() })
	return db
}

// runTool runs a program to its end, as user if that is not nil.
func runTool(t T, user *syscall.Credential, path string, args ...string) {
	t.Helper()
	cmd := exec.Command(path, args...)
	cmd.Dir = "/"
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}
