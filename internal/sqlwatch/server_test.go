package sqlwatch_test

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestRealServers(t *testing.T) {
	t.Parallel()
	onEveryServer(t, aStatementIsTracedAndCancelled, theNextStatementIsNotCancelled, waitingIsChargedToTheHolder,
		aWaitingAlterIsNotTheRoot, anEarlierJobIsNotBlamed, aLargeWriteIsSpared, aLongQueueKeepsItsRoot,
		missingGrantsAreNamed, aVictimIsNotOldOnceItRuns, aLoopIsSeenAndInterrupted, lockTablesIsNotBlamedOnAnother,
		aSuperuserShieldsNobody)
}

func aStatementIsTracedAndCancelled(r *rig) {
	c := r.connect()
	long := "'" + strings.Repeat("secret ", 300) + "'"
	statement := "/*job='Billing%3A%3ASync',tenant='42'*/ SELECT " + r.sleep(600) + " FROM orders WHERE note <> " + long
	outcome := c.begin(sqlwatch.Running, statement)
	s := c.until("it sleeps", func(s sqlwatch.Session) bool { return s.Wait == sqlwatch.WaitSleep })
	if s.Job != "Billing::Sync" || s.Tenant != "42" || s.App != "app" || !strings.HasSuffix(s.Query, "WHERE note <> …") {
		r.Errorf("got %+v", s)
	}
	c.stop(true)
	r.Log("it ended:", <-outcome)
	c.do("SELECT 1") // the connection lives

	if r.postgres() {
		c.do("SET application_name = 'job:Report/a%2Fb'")
	}
	c.begin(sqlwatch.Running, "SELECT "+r.sleep(600)+" /*job:Report*/")
	c.until("its tags are read", func(s sqlwatch.Session) bool {
		return s.Job == "Report" && (s.Tenant == "a/b" || !r.postgres())
	})
}

func theNextStatementIsNotCancelled(r *rig) {
	holder, c := r.connect().do("BEGIN", "UPDATE orders SET note = 'x'"), r.connect()
	first := c.begin(sqlwatch.Waiting, "UPDATE orders SET note = 'y'")
	holder.do("COMMIT")
	r.Log("it ended:", <-first)

	// A second watcher sees the next statement begin, while the first still has its old sample.
	other := *r
	other.server = openAs(r.T, r.SQLServer, "monitor")
	next := client{&other, c.conn, c.id}
	next.begin(sqlwatch.Running, "SELECT "+r.sleep(600))
	c.stop(false)
	next.until("it still runs", func(s sqlwatch.Session) bool { return s.State == sqlwatch.Running })
}

func waitingIsChargedToTheHolder(r *rig) {
	holder := r.connect().do("BEGIN", "/*job='Holder'*/ UPDATE orders SET note = 'x' WHERE id = 1")
	bystander := r.connect().do("BEGIN", "UPDATE orders SET note = 'x' WHERE id = 2")
	var outcomes []<-chan error
	for range 4 {
		update := "/*job='Order'*/ UPDATE orders SET note = 'y' WHERE id = 1"
		outcomes = append(outcomes, r.connect().begin(sqlwatch.Waiting, update))
	}
	sample := r.await("all wait for the holder", func(s sqlwatch.Sample) bool { return holder.in(s).Blocks == 4 })
	if r.kind == "mysql-no-schema" {
		if _, spared := (sqlwatch.Rule{}).Judge(holder.in(sample)); spared != "it may not be the blocker" {
			r.Errorf("a guess is spared as %q", spared)
		}
		bystander.do("COMMIT")
		sample = r.await("only one can be the holder", func(s sqlwatch.Sample) bool { return !holder.in(s).Guessed })
	}
	rows := sqlwatch.LoadOf(sample)
	// Elsewhere the server has forgotten the holder's statement.
	tagged := r.postgres() || r.kind == "mysql"
	if len(rows) != 2 || rows[0].Load != 5 || tagged && rows[0].Job != "Holder" || rows[1].Load != 0 || rows[1].Waiting != 4 {
		r.Errorf("got %+v", rows)
	}
	var stopped []int64
	for _, v := range (sqlwatch.Rule{All: true}).Verdicts(sample) {
		if v.Spared == "" {
			stopped = append(stopped, v.ID)
		}
	}
	if !slices.Equal(stopped, []int64{holder.id}) {
		r.Errorf("a rule for all would stop %v, want only %d", stopped, holder.id)
	}
	holder.stop(true)
	for _, outcome := range outcomes {
		if err := <-outcome; err != nil {
			r.Error(err)
		}
	}
}

// InnoDB's tables are then read seldom, which must not make the victims look like the load.
func aLongQueueKeepsItsRoot(r *rig) {
	const first, later = 80, 5
	holder := r.connect().do("BEGIN", "UPDATE orders SET note = 'x' WHERE id = 1")
	var queue sync.WaitGroup
	join := func(n int) {
		for range n {
			c := r.connect()
			queue.Go(func() { _, _ = c.conn.ExecContext(r.Context(), "UPDATE orders SET note = 'y' WHERE id = 1") })
		}
	}
	join(first)
	r.await("all wait", func(s sqlwatch.Sample) bool { return holder.in(s).Blocks == first })
	join(later)
	r.await("the later ones wait too", func(s sqlwatch.Sample) bool {
		if blocks := holder.in(s).Blocks; blocks < first {
			r.Errorf("the holder blocks only %d", blocks)
		}
		return holder.in(s).Blocks == first+later
	})
	r.await("the holder is ended", func(sqlwatch.Sample) bool {
		stopped, _ := r.server.Stop(r.Context(), sqlwatch.Session{ID: holder.id})
		return len(stopped) == 1
	})
	queue.Wait()
	r.await("nobody waits", func(s sqlwatch.Sample) bool { return len(s.Sessions) == 0 })
}

func aWaitingAlterIsNotTheRoot(r *rig) {
	holder, alter, reader := r.connect().do("BEGIN", "SELECT * FROM orders"), r.connect(), r.connect()
	holder.until("it is the older", func(s sqlwatch.Session) bool { return s.Age > time.Second/4 })
	altered := alter.begin(sqlwatch.Waiting, "ALTER TABLE orders ADD COLUMN total INT")
	reader.begin(sqlwatch.Waiting, "SELECT * FROM orders")
	sample := r.await("both wait for the holder", func(s sqlwatch.Sample) bool { return holder.in(s).Blocks == 2 })
	if reader.in(sample).BlockedBy != alter.id || alter.in(sample).Protected != "maintenance" || holder.in(sample).Guessed {
		r.Errorf("got %+v", sample)
	}
	holder.stop(true)
	if err := <-altered; err != nil {
		r.Error(err)
	}
}

func lockTablesIsNotBlamedOnAnother(r *rig) {
	if r.postgres() {
		return
	}
	bystander := r.connect().do("CREATE TABLE notes (n INT)", "BEGIN", "INSERT INTO notes VALUES (1)")
	r.connect().do("LOCK TABLES orders READ")
	bystander.until("it is the older", func(s sqlwatch.Session) bool { return s.Age > time.Second/4 })
	r.connect().begin(sqlwatch.Waiting, "ALTER TABLE orders ADD COLUMN total INT")
	sample := r.await("it has a root", func(s sqlwatch.Sample) bool { return s.Sessions[0].Blocks > 0 })
	if _, spared := (sqlwatch.Rule{}).Judge(bystander.in(sample)); spared == "" {
		r.Errorf("the bystander would be ended: %+v", sample)
	}
}

func aVictimIsNotOldOnceItRuns(r *rig) {
	rule := sqlwatch.Rule{After: time.Second}
	holder, c := r.connect().do("BEGIN", "UPDATE orders SET note = 'x'"), r.connect()
	c.begin(sqlwatch.Waiting, "SELECT "+r.sleep(600)+" FROM (SELECT * FROM orders LIMIT 1 FOR UPDATE) AS locked")
	waiting := c.until("it is old", func(s sqlwatch.Session) bool { return s.Age > rule.After })
	holder.do("COMMIT")
	running := c.until("it runs", func(s sqlwatch.Session) bool { return s.State == sqlwatch.Running })
	for _, s := range []sqlwatch.Session{waiting, running} {
		if _, spared := rule.Judge(s); !strings.Contains(spared, "for a lock") {
			r.Errorf("%+v is spared as %q", s, spared)
		}
	}
	c.until("its own time has run out", func(s sqlwatch.Session) bool {
		_, spared := rule.Judge(s)
		return spared == ""
	})
}

func aLoopIsSeenAndInterrupted(r *rig) {
	if r.kind == "mysql-no-schema" {
		return // It does not tell how long a session has rested.
	}
	c, failed := r.connect(), make(chan error, 1)
	var job atomic.Value
	job.Store("Loop")
	go func() {
		var err error
		for ; err == nil; time.Sleep(2 * time.Millisecond) {
			_, err = c.conn.ExecContext(r.Context(), fmt.Sprintf("/*job='%s'*/ SELECT %s FROM orders", job.Load(), r.sleep(0.001)))
		}
		failed <- err
	}()
	s := c.until("it loops", func(s sqlwatch.Session) bool { return s.Loop > 0 })
	for loops, want := range map[bool]bool{true: true, false: false} {
		matches, spared := (sqlwatch.Rule{Job: "Loop", After: s.Loop, Loops: loops}).Judge(s)
		if (matches && spared == "") != want {
			r.Errorf("with loops=%v: %v, %q", loops, matches, spared)
		}
	}

	// The connection passes to another job, which the first watcher has not seen yet.
	job.Store("Next")
	other := *r
	other.server = openAs(r.T, r.SQLServer, "monitor")
	next := client{&other, c.conn, c.id}
	next.until("the next job loops", func(s sqlwatch.Session) bool { return s.Loop > 0 && s.Job == "Next" })
	if caught, err := r.server.Stop(r.Context(), s); len(caught) > 0 || err != nil || len(failed) > 0 {
		r.Fatalf("another job was caught: %v, %v", caught, err)
	}
	other.await("the loop is cancelled", func(sqlwatch.Sample) bool {
		if _, err := other.server.Stop(r.Context(), s); err != nil {
			r.Fatal(err)
		}
		return len(failed) > 0
	})
	r.Log("it ended:", <-failed)
	c.do("SELECT 1") // the connection lives
}

func anEarlierJobIsNotBlamed(r *rig) {
	other, c := r.connect().do("BEGIN", "UPDATE orders SET note = 'x'"), r.connect().do("BEGIN")
	outcome := c.begin(sqlwatch.Waiting, "/*job='Earlier'*/ UPDATE orders SET note = 'y'")
	other.do("COMMIT")
	r.Log("it ended:", <-outcome)
	idle := func(s sqlwatch.Session) bool { return s.State == sqlwatch.IdleInTransaction }
	if s := c.until("it idles", idle); s.Job != "Earlier" {
		r.Errorf("an idle transaction has lost its job: %+v", s)
	}
	c.do("COMMIT", "BEGIN", "UPDATE orders SET note = 'z'")
	if s := c.until("it idles again", idle); s.Job != "" {
		r.Errorf("the next transaction is put down to %s", s.Job)
	}
}

func aLargeWriteIsSpared(r *rig) {
	c := r.connect().do("BEGIN", "UPDATE orders SET note = 'x'")
	if s := c.until("it is seen", func(sqlwatch.Session) bool { return true }); s.LargeWrite {
		r.Error("two rows are a large write")
	}
	if r.postgres() {
		c.begin(sqlwatch.Running, "INSERT INTO orders SELECT generate_series(3, 1e9::int)")
	} else {
		digits := "(SELECT 0 n UNION SELECT 1 UNION SELECT 2 UNION SELECT 3 UNION SELECT 4 UNION SELECT 5 UNION SELECT 6)"
		c.do(fmt.Sprintf("INSERT INTO orders SELECT CONCAT(1, a.n, b.n, c.n, d.n, e.n), '' "+
			"FROM %s a, %[1]s b, %[1]s c, %[1]s d, %[1]s e", digits))
	}
	s := c.until("it is large", func(s sqlwatch.Session) bool { return s.LargeWrite })
	if _, spared := (sqlwatch.Rule{}).Judge(s); spared != "it is a large write" {
		r.Errorf("spared as %q", spared)
	}
}

func TestBackupsAndReplicationAreSpared(t *testing.T) {
	t.Parallel()
	group := testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1})
	db := group.Primary
	db.Exec("CREATE TABLE big AS SELECT REPEAT('x', 1000) FROM seq_1_to_30000")
	_, port, _ := net.SplitHostPort(db.Addr)
	dump := exec.CommandContext(t.Context(), testenv.Binary(t, "mariadb-dump"),
		"--no-defaults", "-h127.0.0.1", "-P"+port, "-uadmin", "-psecret", "--single-transaction", "app")
	_, _ = dump.StdoutPipe() // unread, so that it goes on and on
	if err := dump.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dump.Wait() })
	r := &rig{T: t, server: openAs(t, db, "admin")}
	sample := r.await("the dump stalls", func(s sqlwatch.Sample) bool {
		return len(s.Sessions) > 0 && s.Sessions[0].Wait == sqlwatch.WaitNetwork && s.Sessions[0].Age > time.Second &&
			strings.HasSuffix(s.Sessions[0].Query, "FROM `big`")
	})
	if v := (sqlwatch.Rule{All: true}).Verdicts(sample); len(v) != 1 || v[0].Spared != "it is a backup" {
		t.Errorf("on the primary: %+v", v)
	}
	if s := openAs(t, group.Replicas[0], "admin").Sample(t.Context()); s.Error != "" || len(s.Sessions) > 0 {
		t.Errorf("on the replica: %+v", s)
	}
}

func TestAFullServerIsStillSeen(t *testing.T) {
	t.Parallel()
	db := startServer(t, "postgres", "-c", "max_connections=20")
	r := newRig(t, "postgres", db)
	failed := r.connect().do("BEGIN")
	_, _ = failed.conn.ExecContext(t.Context(), "SELECT 'O'secret O'secret'")
	if s := failed.until("it is seen", func(sqlwatch.Session) bool { return true }); s.Query != "(unreadable)" {
		t.Errorf("a statement with stray quotes is shown as %s", s.Query)
	}
	for {
		conn, err := r.app.Conn(t.Context())
		if err != nil {
			break
		}
		defer conn.Close()
	}
	sample := r.await("it is full", func(s sqlwatch.Sample) bool { return s.Connections.Used >= s.Connections.Allowed })
	store, _ := sqlwatch.Report(nil, sqlwatch.Second{Hosts: []sqlwatch.Sample{sample}}, sqlwatch.ByAll)
	if len(store.Advice) != 1 || !strings.Contains(store.Advice[0].Text, "of its 17 connections in use, and app holds") {
		t.Errorf("got %+v", store.Advice)
	}
}

func aSuperuserShieldsNobody(r *rig) {
	if !r.postgres() {
		return
	}
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	sleep := "SELECT " + r.sleep(600)
	before := r.connect().begin(sqlwatch.Running, sleep)
	go func() { _, _ = r.DB.ExecContext(ctx, sleep) }()
	after := r.connect().begin(sqlwatch.Running, sleep)
	var sleepers []sqlwatch.Session
	r.await("all three sleep", func(sample sqlwatch.Sample) bool {
		sleepers = slices.DeleteFunc(sample.Sessions, func(s sqlwatch.Session) bool { return s.Query != "SELECT pg_sleep(?)" })
		return len(sleepers) == 3
	})
	stopped, err := r.server.Stop(ctx, sleepers...)
	if len(stopped) != 2 || !strings.Contains(fmt.Sprint(err), "superuser") {
		r.Fatalf("stopped %v: %v", stopped, err)
	}
	r.Log("they ended:", <-before, <-after)
}

func missingGrantsAreNamed(r *rig) {
	bare, c := openAs(r.T, r.SQLServer, "bare"), r.connect()
	outcome := c.begin(sqlwatch.Running, "SELECT "+r.sleep(600))
	// Running each GRANT as it is given must be enough, without a restart.
	granted := map[string]bool{}
	testenv.Eventually(r, "nothing is missing", func() error {
		s := sampleAfterPause(r.Context(), bare)
		for _, problem := range []string{s.Error, s.Warning, s.CannotCancel} {
			if _, grant, found := strings.Cut(problem, "; run "); found && !granted[grant] {
				granted[grant] = true
				r.Exec(grant)
			}
		}
		if strings.Contains(s.Error+s.Warning+s.CannotCancel, "GRANT") || c.in(s).ID == 0 {
			return fmt.Errorf("%+v", s)
		}
		return nil
	})
	if stopped, err := bare.Stop(r.Context(), sqlwatch.Session{ID: c.id}); len(stopped) != 1 || len(granted) < 2 {
		r.Fatalf("after %v: %v, %v", granted, stopped, err)
	}
	r.Log("it ended:", <-outcome)
}
