package testenv

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// MySQLOptions shapes a replicating group of servers.
type MySQLOptions struct {
	Replicas int
	// Channel names the replicas' connection to the primary.
	Channel string
	// Args are added to every server's command line.
	Args []string
}

// MySQL is a primary and its replicas, which apply with one thread. The binary
// log holds statements, so a replica spends as long on SLEEP(n) as the primary
// did: that sets its capacity at no cost in CPU.
//
// Every server has the user admin, with the password secret, and the database app.
type MySQL struct {
	Primary  *SQLServer
	Replicas []*SQLServer
}

const mysqlSetup = `SET sql_log_bin = 0;
CREATE DATABASE IF NOT EXISTS app;
CREATE USER IF NOT EXISTS admin@'%' IDENTIFIED BY 'secret';
GRANT ALL ON *.* TO admin@'%' WITH GRANT OPTION;
`

// StartMariaDB starts a MariaDB primary with replicas.
func StartMariaDB(t T, o MySQLOptions) *MySQL {
	t.Helper()
	server, install := Binary(t, "mariadbd"), Binary(t, "mariadb-install-db")
	small := []string{"--innodb-log-file-size=4M", "--innodb-buffer-pool-size=16M", "--innodb-use-native-aio=0"}
	template := filepath.Join(t.TempDir(), "data")
	runTool(t, nil, install, slices.Concat([]string{"--no-defaults", "--datadir=" + template, "--tmpdir=" + t.TempDir(),
		"--skip-test-db", "--skip-name-resolve", "--debug-no-sync"}, small)...)

	m := startMySQLGroup(t, server, template, o, append(small, "--debug-no-sync"))
	m.replicate(func(port string) []string {
		return []string{
			fmt.Sprintf("CHANGE MASTER '%s' TO MASTER_HOST='127.0.0.1', MASTER_PORT=%s, MASTER_USER='admin', MASTER_PASSWORD='secret', MASTER_CONNECT_RETRY=1", o.Channel, port),
			"START ALL SLAVES",
		}
	})
	return m
}

// StartMySQL starts a primary with replicas from the mysqld that HEATSINK_MYSQLD
// names, as `make compat` does. Without one it skips the test.
func StartMySQL(t T, o MySQLOptions) *MySQL {
	t.Helper()
	if os.Getenv("HEATSINK_MYSQLD") == "" {
		t.Skipf("HEATSINK_MYSQLD does not name a MySQL server; `make compat` installs one")
	}
	server := Binary(t, "mysqld")
	small := []string{"--innodb-redo-log-capacity=8M", "--innodb-buffer-pool-size=32M", "--innodb-use-native-aio=0"}
	template := filepath.Join(t.TempDir(), "data")
	runTool(t, nil, server, append([]string{"--no-defaults", "--initialize-insecure", "--datadir=" + template}, small...)...)
	must(t, os.Remove(filepath.Join(template, "auto.cnf"))) // each copy needs a UUID of its own

	m := startMySQLGroup(t, server, template, o, append(small, "--mysqlx=0", "--performance-schema=0", "--replica-parallel-workers=1", "--sync-binlog=0"))
	m.replicate(func(port string) []string {
		return []string{
			fmt.Sprintf("CHANGE REPLICATION SOURCE TO SOURCE_HOST='127.0.0.1', SOURCE_PORT=%s, SOURCE_USER='admin', SOURCE_PASSWORD='secret', SOURCE_CONNECT_RETRY=1, GET_SOURCE_PUBLIC_KEY=1 FOR CHANNEL '%s'", port, o.Channel),
			"START REPLICA",
		}
	})
	return m
}

func startMySQLGroup(t T, server, template string, o MySQLOptions, args []string) *MySQL {
	t.Helper()
	if os.Geteuid() == 0 {
		args = append(args, "--user=root")
	}
	servers := make([]*SQLServer, 1+o.Replicas)
	for i := range servers {
		dir, port := t.TempDir(), Port(t)
		must(t, os.CopyFS(filepath.Join(dir, "data"), os.DirFS(template)))
		must(t, os.WriteFile(filepath.Join(dir, "setup.sql"), []byte(mysqlSetup), 0o600))
		s := &SQLServer{Addr: loopback(port)}
		s.URL = "mysql://admin:secret@" + s.Addr
		s.DB = openDB(t, "mysql", "admin:secret@tcp("+s.Addr+")/app?interpolateParams=true")
		s.Process = Start(t, Command{
			Path: server,
			Args: slices.Concat([]string{
				"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--tmpdir=" + dir, "--init-file=" + filepath.Join(dir, "setup.sql"),
				"--bind-address=127.0.0.1", fmt.Sprint("--port=", port), "--socket=", "--skip-name-resolve",
				fmt.Sprint("--server-id=", port), "--report-host=127.0.0.1", fmt.Sprint("--report-port=", port),
				"--log-bin=binlog", "--relay-log=relay", "--binlog-format=STATEMENT",
				"--innodb-flush-log-at-trx-commit=0", "--innodb-doublewrite=0",
			}, args, o.Args),
			Ready: s.DB.Ping,
		})
		servers[i] = s
	}
	return &MySQL{Primary: servers[0], Replicas: servers[1:]}
}

func (m *MySQL) replicate(statements func(primaryPort string) []string) {
	_, port, _ := net.SplitHostPort(m.Primary.Addr)
	for _, r := range m.Replicas {
		r.Exec(statements(port)...)
	}
	m.Primary.Exec("CREATE TABLE synced (n INT PRIMARY KEY AUTO_INCREMENT)")
	m.Sync()
}

// Sync waits until every replica has applied all that the primary has committed.
func (m *MySQL) Sync() {
	t := m.Primary.t
	t.Helper()
	result, err := m.Primary.DB.Exec("INSERT INTO synced VALUES ()")
	must(t, err)
	n, err := result.LastInsertId()
	must(t, err)
	for _, r := range m.Replicas {
		r.Await(fmt.Sprintf("SELECT COUNT(*) FROM synced WHERE n = %d", n))
	}
}

// AddUser creates a user, whose password is secret, on every server. Each grant
// is the text between GRANT and TO.
func (m *MySQL) AddUser(name string, grants ...string) {
	m.Primary.t.Helper()
	m.Primary.Exec(fmt.Sprintf("CREATE USER %s@'%%' IDENTIFIED BY 'secret'", name))
	for _, grant := range grants {
		m.Primary.Exec(fmt.Sprintf("GRANT %s TO %s@'%%'", grant, name))
	}
	m.Sync()
}

// URLFor returns the server's URL for another user whose password is secret.
func (s *SQLServer) URLFor(user string) string { return strings.Replace(s.URL, "admin", user, 1) }
