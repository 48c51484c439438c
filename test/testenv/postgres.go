package testenv

import (
	"fmt"
	"os"
	"path/filepath"
	"syscall"
)

// Postgres is a primary and a streaming standby. Both have the superuser admin,
// and trust any password.
//
// PostgreSQL's backends leave its process group, so [Process.Freeze] stops only
// new connections; put a [Relay] in front to freeze the rest.
type Postgres struct {
	Primary, Standby *SQLServer
	// AddStandby starts one more standby of a server.
	AddStandby func(of *SQLServer) *SQLServer
	// Bin is the directory of the server's tools.
	Bin string
}

// StartPostgres starts a PostgreSQL primary with a standby. Any args are added to
// their command lines, such as "-c", "fsync=on".
func StartPostgres(t T, args ...string) *Postgres {
	t.Helper()
	server, err := filepath.EvalSymlinks(Binary(t, "postgres", "/usr/lib/postgresql/*/bin"))
	must(t, err)
	bin := filepath.Dir(server)

	// The server refuses to run as root, and nobody else can enter t.TempDir.
	dir, err := os.MkdirTemp("", "heatsink-postgres-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	var user *syscall.Credential
	if os.Geteuid() == 0 {
		const nobody = 65534
		user = &syscall.Credential{Uid: nobody, Gid: nobody}
		must(t, os.Chown(dir, nobody, nobody))
	}

	start := func(data string) *SQLServer {
		port := Port(t)
		s := &SQLServer{Addr: loopback(port)}
		s.URL = "postgres://admin:secret@" + s.Addr + "/postgres?sslmode=disable"
		s.DB = openDB(t, "pgx", s.URL)
		s.Process = Start(t, Command{
			Path: server, Dir: dir, User: user, StopSignal: syscall.SIGQUIT, Ready: s.DB.Ping,
			Args: append([]string{"-D", data, "-h", "127.0.0.1", "-p", fmt.Sprint(port), "-k", "", "-F",
				"-c", "shared_buffers=16MB", "-c", "autovacuum=off", "-c", "wal_retrieve_retry_interval=100ms", "-c", "wal_keep_size=64MB"}, args...),
		})
		return s
	}

	primary := filepath.Join(dir, "primary")
	runTool(t, user, filepath.Join(bin, "initdb"), "-D", primary, "-U", "admin", "-A", "trust", "--no-sync", "--no-locale", "--wal-segsize=1")
	p, standbys := &Postgres{Primary: start(primary), Bin: bin}, 0
	p.AddStandby = func(of *SQLServer) *SQLServer {
		standbys++
		data := filepath.Join(dir, fmt.Sprint("standby", standbys))
		runTool(t, user, filepath.Join(bin, "pg_basebackup"), "-D", data, "-d", of.URL, "-R", "--no-sync", "--checkpoint=fast")
		return start(data)
	}
	p.Standby = p.AddStandby(p.Primary)
	p.Primary.Await("SELECT count(*) > 0 FROM pg_stat_replication WHERE state = 'streaming'")
	return p
}
