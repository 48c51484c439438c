package tenanttest

import (
	"context"
	"database/sql"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/test/testenv"
)

// A site is two MariaDB servers and two nodes, with Sidekiq behind the second.
type site struct {
	old, new *testenv.SQLServer
	one, two *testenv.Node
	etcd     *testenv.Relay // between node two and etcd
	jobs     string
}

func startSite(t *testing.T) *site {
	testenv.Binary(t, "mariadb-dump")
	s := &site{old: testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary, new: testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary, jobs: testenv.Addr(t)}
	stores := settings{}
	for name, db := range map[string]*testenv.SQLServer{"old": s.old, "new": s.new} {
		db.Exec("CREATE TABLE ledger (tenant VARCHAR(40), id CHAR(26))") // With no key, a doubled row would show.
		stores[name] = settings{"type": "mysql", "primary": db.URL}
	}
	etcd, redis := testenv.StartEtcd(t, nil), testenv.StartRedis(t)
	s.etcd = testenv.StartRelay(t, etcd.Addr)
	node := func(etcd, listen string) *testenv.Node {
		return testenv.StartNode(t, program(t, "heatsink"), settings{
			"etcd": []string{etcd}, "stores": stores,
			"jobs": settings{"redis": redis.URL(), "listen": listen, "tenant": settings{"default": "args.0"}, "timeout": "1m"},
		})
	}
	s.one, s.two = node(etcd.URL, testenv.Addr(t)), node("http://"+s.etcd.Addr, s.jobs)
	return s
}

func (s *site) writer(t *testing.T, tenant, server string) *writer {
	return startWriter(t, tenant, server, s.old.Addr, s.new.Addr)
}

// cutover starts one to the store new. Its command copies the rows, and then
// waits to be told how to end, so that any write that slips through is lost.
func (s *site) cutover(t *testing.T, tenant string, flags ...string) *command {
	login := func(db *testenv.SQLServer) string {
		host, port, _ := net.SplitHostPort(db.Addr)
		return fmt.Sprintf("--no-defaults -h %s -P %s -u admin -psecret app", host, port)
	}
	script := fmt.Sprintf(`set -e
		test "$HEATSINK_FROM $HEATSINK_TO" = "old new"
		mariadb %[2]s -e "DELETE FROM ledger WHERE tenant = '$HEATSINK_TENANT'"
		mariadb-dump %[1]s ledger --single-transaction --no-create-info --where "tenant = '$HEATSINK_TENANT'" | mariadb %[2]s
		touch copied
		(until test -s status; do sleep 0.02; done)
		exit $(cat status)`, login(s.old), login(s.new))
	return start(t, s.one.URL, slices.Concat(
		[]string{"tenant", "cutover", tenant, "--from", "old", "--store", "new", "--wait", "1m", "--lease", "1m"}, flags, []string{"--", "sh", "-c", script})...)
}

func (c *command) copied() *command {
	c.t.Helper()
	until(c.t, "the copy", func() bool { _, err := os.Stat(filepath.Join(c.Dir, "copied")); return err == nil })
	return c
}

func (c *command) exit(status string) *command {
	must(c.t, os.WriteFile(filepath.Join(c.Dir, "status"), []byte(status), 0o600))
	return c
}

// holdsAll checks that the writers go on, and that db then has each of their acknowledged writes once, and nothing else.
func holdsAll(t *testing.T, db *testenv.SQLServer, tenant string, writers ...*writer) {
	t.Helper()
	var acked []string
	for _, w := range writers {
		w.goesOn(t)
		w.stop()
		acked = append(acked, w.ids()...)
	}
	if got := rowsOf(t, db, tenant); !slices.Equal(got, slices.Sorted(slices.Values(acked))) {
		t.Errorf("the store has %d rows of %s, which differ from the %d that were acknowledged", len(got), tenant, len(acked))
	}
}

func rowsOf(t *testing.T, db *testenv.SQLServer, tenant string) []string {
	var ids sql.NullString
	must(t, db.DB.QueryRow("SELECT GROUP_CONCAT(id SEPARATOR ' ') FROM ledger WHERE tenant = ?", tenant).Scan(&ids))
	return slices.Sorted(slices.Values(strings.Fields(ids.String)))
}

func TestCutover(t *testing.T) {
	t.Parallel()
	s := startSite(t)

	t.Run("one that fails and one that succeeds, under writes and jobs", func(t *testing.T) {
		worker, app := testenv.StartSidekiq(t, testenv.SidekiqOptions{Redis: "redis://" + s.jobs}), testenv.DialRedis(t, s.jobs)
		a, b, neighbour := s.writer(t, "acme", s.one.URL), s.writer(t, "acme", s.two.URL), s.writer(t, "acme2", s.two.URL)
		for round, status := range []int{1, 0} {
			c := s.cutover(t, "acme").copied()
			written := len(a.ids()) + len(b.ids())
			for _, tenant := range []string{"acme", "acme", "acme2"} {
				must(t, app.Enqueue("default", testenv.SidekiqJob("default", "RecordJob", tenant, "")))
			}
			worker.Await("acme2", round+1)
			neighbour.goesOn(t)
			run(t, s.two, "tenant cutover acme --from old --store new -- true", 1, "is already cutting")
			run(t, s.two, "tenant assign acme --store new", 1, "cannot be assigned until")
			if len(worker.Runs("acme")) != 2*round || len(a.ids())+len(b.ids()) != written {
				t.Fatalf("under the hold, jobs ran or rows were written: %v", worker.Runs("acme"))
			}
			c.exit(fmt.Sprint(7*status)).ends(status, "held in 3 apps", []string{"exit status 7 heatsink: tenant acme stays in store old", "is in store new"}[round])
			worker.Await("acme", 2*round+2)
			a.goesOn(t)
			b.goesOn(t)
		}
		holdsAll(t, s.new, "acme", a, b)
		holdsAll(t, s.old, "acme2", neighbour)
		if runs := worker.Runs(""); len(runs) != 6 {
			t.Errorf("six jobs ran as %v", runs)
		}
		run(t, s.two, "tenant show", 0, "acme - new")
	})

	t.Run("mistakes are refused before anything is held", func(t *testing.T) {
		run(t, s.one, "tenant assign known --store old", 0)
		run(t, s.one, "tenant cutover unknown --store new -- true", 1, `no store for the tenant "unknown"`)
		run(t, s.one, "tenant cutover known --store nowhere -- true", 1, `no store "nowhere"`)
		run(t, s.one, "tenant cutover known --store old -- true", 1, "already in the store old")
		run(t, s.one, "tenant cutover known --store new -- no-such-program", 1, "no-such-program")
		run(t, s.one, "tenant cutover known --store new", 2)
		w := startWriter(t, "known", s.one.URL, s.old.Addr)
		s.cutover(t, "known").ends(1, "was not given the store new", "stays in store old")
		holdsAll(t, s.old, "known", w)
		s.writer(t, "ranged", s.one.URL)
		run(t, s.one, "tenant cutover ranged --from new --store old -- true", 1, "has rows of the tenant in the store old, not new")
	})

	t.Run("a timeout, an interrupt or a kill leaves the tenant where it was", func(t *testing.T) {
		w := s.writer(t, "stays", s.two.URL)
		s.cutover(t, "stays", "--timeout", "200ms").ends(1, "did not end within --timeout 200ms", "stays in store old")
		w.goesOn(t)

		c := s.cutover(t, "stays").copied()
		must(t, c.Process.Signal(os.Interrupt))
		c.ends(1, "interrupt", "stays in store old")
		w.goesOn(t)

		c = s.cutover(t, "stays", "--lease", "5s").copied()
		must(t, c.Process.Kill())
		c.ends(-1) // and so the copy command is gone too
		holdsAll(t, s.old, "stays", w)
	})

	t.Run("a command that was paused past its lease cannot switch", func(t *testing.T) {
		w, c := s.writer(t, "late", s.two.URL), s.cutover(t, "late", "--lease", "5s").copied()
		must(t, c.Process.Signal(syscall.SIGSTOP))
		w.goesOn(t)
		c.exit("0")
		must(t, c.Process.Signal(syscall.SIGCONT))
		c.ends(1, "lease ran out", "stays in store old")
		holdsAll(t, s.old, "late", w)
	})

	t.Run("a write in flight is waited for", func(t *testing.T) {
		w := s.writer(t, "slow", s.two.URL)
		var c *command
		must(t, w.fleet.Write(t.Context(), "slow", "", func(context.Context, shard.Place[*sql.DB]) error {
			until(t, "the app to say that it is writing", func() bool {
				return strings.Contains(s.cutover(t, "slow", "--wait", "300ms").ends(1, "stays"), "still in flight in web")
			})
			c = s.cutover(t, "slow").exit("0")
			return nil
		}))
		c.ends(0)
		holdsAll(t, s.new, "slow", w)
	})

	t.Run("an app that is cut off blocks a cutover, or stays held", func(t *testing.T) {
		relay := testenv.StartRelay(t, strings.TrimPrefix(s.two.URL, "http://"))
		a, b := s.writer(t, "far", s.one.URL), s.writer(t, "far", "http://"+relay.Addr)
		relay.Refuse()
		s.cutover(t, "far", "--wait", "300ms").ends(1, "no answer from web", "--forget-silent")
		b.goesOn(t)
		relay.Restore()

		// This time the app reaches its node, which has lost etcd.
		c := s.cutover(t, "far").copied()
		s.etcd.Refuse()
		written := len(b.ids())
		c.exit("0").ends(0)
		a.goesOn(t)
		if len(b.ids()) != written {
			t.Error("it wrote without knowing where the tenant is")
		}
		s.etcd.Restore()
		holdsAll(t, s.new, "far", a, b)
	})

	t.Run("an app that is paused blocks a cutover, or stays held", func(t *testing.T) {
		app := testenv.Start(t, testenv.Command{Path: program(t, "ledger-app"), Args: []string{"sleepy", s.one.URL, s.old.Addr, s.new.Addr}})
		goesOn := func() {
			before := len(app.Output())
			until(t, "more writes", func() bool { return len(app.Output()) > before+100 })
		}
		goesOn()
		app.Freeze()
		s.cutover(t, "sleepy", "--wait", "300ms").ends(1, "no answer from paused")

		c := s.cutover(t, "sleepy", "--wait", "300ms", "--lease", "15s", "--forget-silent").copied()
		app.Resume()
		c.ends(1, "is back and may have written", "stays in store old")
		goesOn()

		c = s.cutover(t, "sleepy").copied()
		app.Freeze()
		c.exit("0").ends(0)
		app.Resume()
		goesOn()
		app.Kill()
		rows := rowsOf(t, s.new, "sleepy")
		for id := range strings.FieldsSeq(app.Output()) {
			if !slices.Contains(rows, id) {
				t.Errorf("%s was acknowledged, and is lost", id)
			}
		}
		run(t, s.one, "tenant cutover sleepy --store old --wait 300ms --forget-silent -- true", 0, "Forgetting paused", "No app follows")
	})
}
