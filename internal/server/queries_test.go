package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// inBackground starts a statement, whose outcome comes later.
func inBackground(db *testenv.SQLServer, statement string) <-chan error {
	outcome := make(chan error, 1)
	go func() {
		_, err := db.DB.ExecContext(context.Background(), statement)
		outcome <- err
	}()
	return outcome
}

func (n *testNode) awaitSQL(what, by string, fits func(heatsink.SQLTop) bool) (top heatsink.SQLTop) {
	n.t.Helper()
	testenv.Eventually(n.t, what, func() (err error) {
		top, err = n.client().SQLTop(n.t.Context(), "", by)
		if err == nil && !fits(top) {
			err = fmt.Errorf("%+v", top)
		}
		return err
	})
	return top
}

func TestAFleetWatchesAndCancelsOnOneConnection(t *testing.T) {
	t.Parallel()
	pg, etcd := testenv.StartPostgres(t), testenv.StartEtcd(t, nil)
	yaml := fmt.Sprintf("etcd: [%q]\nstores: {main: {primary: %q, replicas: [%q]}}",
		etcd.URL, pg.Primary.URL, pg.Standby.URL)
	first := startTestNode(t, yaml)
	first.awaitSQL("the first node samples", "", func(top heatsink.SQLTop) bool { return top.Seconds > 0 })
	second := startTestNode(t, yaml)

	pg.Primary.Exec("CREATE TABLE big AS SELECT repeat('x', 1000) FROM generate_series(1, 20000)")
	dump := exec.CommandContext(t.Context(), filepath.Join(pg.Bin, "pg_dump"), "-d", pg.Primary.URL)
	dumped, _ := dump.StdoutPipe() // unread, so that it goes on and on
	if err := dump.Start(); err != nil {
		t.Fatal(err)
	}
	const report = "/*job='Report',tenant='%d'*/ SELECT pg_sleep(600), 'hunter2'"
	culprits := []<-chan error{
		inBackground(pg.Primary, fmt.Sprintf(report, 42)), inBackground(pg.Standby, fmt.Sprintf(report, 42)),
	}
	bystander := inBackground(pg.Primary, fmt.Sprintf(report, 7))
	second.awaitSQL("the other node sees both hosts", "tenant", func(top heatsink.SQLTop) bool {
		return len(top.Rows) > 0 && top.Rows[0].Tenant == "42" && top.Rows[0].Load > 1.5
	})
	for _, db := range []*testenv.SQLServer{pg.Primary, pg.Standby} {
		db.Await("SELECT count(*) = 1 FROM pg_stat_activity WHERE query ~ '^SELECT (pid, |current_user)'")
	}

	rule := heatsink.CancelRule{Store: "main", Job: "Rep*", Tenant: "42", AfterSeconds: 0.1}
	trial, err := second.client().TryCancelRule(t.Context(), rule)
	if err != nil || len(trial.Sessions) != 2 || trial.Sessions[0].Spared != "" {
		t.Fatalf("the dry run gave %+v, %v", trial, err)
	}
	if _, err := second.client().AddCancelRule(t.Context(), rule, "too slow", 0); err != nil {
		t.Fatal(err)
	}
	for _, outcome := range culprits {
		wantText(t, <-outcome, "canceling statement")
	}
	counted := func(top heatsink.SQLTop) bool {
		return top.Stores[0].Hosts[0].Error == "" && top.Stores[0].Rules[0].Cancelled == 2
	}
	second.awaitSQL("the cancels are counted", "", counted)
	if len(bystander) > 0 {
		t.Fatal("another tenant's statement was cancelled")
	}
	testenv.Eventually(t, "each cancel is recorded", func() error {
		if history := first.request("GET /v1/history", "").body; strings.Count(history, "(Report for tenant 42)") != 2 {
			return errors.New(history)
		}
		return nil
	})
	shown := first.logs.String()
	for _, path := range []string{"/v1/sql/top", "/v1/sql/load/main?by=query", "/v1/history", "/metrics"} {
		shown += first.request("GET "+path, "").body
	}
	wantText(t, shown, `"action":"cancelled"`, "by tester: too slow", "SELECT pg_sleep(?), ?",
		`heatsink_sql_cancels_total{store="main"}`,
		`heatsink_sql_job_load{class="Report",store="main"}`)
	if strings.Contains(shown, "hunter2") {
		t.Errorf("a literal is shown in %s", shown)
	}

	first.stop()
	testenv.Eventually(t, "the other node takes over", func() error {
		if !strings.Contains(second.request("GET /metrics", "").body, "heatsink_sql_sampler 1") {
			return io.EOF
		}
		return nil
	})
	second.awaitSQL("it keeps the count", "", counted)
	all := heatsink.CancelRule{Store: "main", All: true, AfterSeconds: 0.1}
	if _, err := second.client().AddCancelRule(t.Context(), all, "", 0); err != nil {
		t.Fatal(err)
	}
	wantText(t, <-bystander, "canceling statement")
	_, _ = io.Copy(io.Discard, dumped)
	if err := dump.Wait(); err != nil {
		t.Errorf("the backup: %v", err)
	}
}

func TestAStoreNeedsOnlyAPrimary(t *testing.T) {
	t.Parallel()
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{})
	db.AddUser("monitor")
	n := startTestNode(t, fmt.Sprintf("stores: {main: {primary: %q}}", db.Primary.URLFor("monitor")))
	n.awaitSQL("the grant is named", "", func(top heatsink.SQLTop) bool {
		return strings.HasSuffix(top.Stores[0].Hosts[0].Error, "GRANT PROCESS ON *.* TO 'monitor'@'%'")
	})
	db.Primary.Exec("GRANT PROCESS ON *.* TO monitor")
	// By then an unreadable signal would have had its incident.
	testenv.Eventually(t, "fifteen seconds are sampled", func() error {
		load, err := n.client().SQLLoad(t.Context(), "main", "job")
		if known := slices.DeleteFunc(load.Known, func(known bool) bool { return !known }); err == nil && len(known) < 4 {
			err = fmt.Errorf("%d steps", len(known))
		}
		return err
	})
	wantText(t, n.request("GET /v1/incidents", "").body, `"incidents":[]`)
	wantText(t, n.request("GET /v1/stores/main/check?app=a", "").body, `"ok":false`, "no hosts found")

	for want, rule := range map[string]heatsink.CancelRule{
		"run GRANT CONNECTION ADMIN ON *.* TO 'monitor'@'%'": {Store: "main", Job: "A"},
		`no SQL store called "mian"; there is main`:          {Store: "mian", Job: "A"},
		"matches every statement":                            {Store: "main", Job: "*"},
		"malformed":                                          {Store: "main", Job: "[A"},
		"eight hex digits":                                   {Store: "main", Query: "SELECT 1"},
		"after must be":                                      {Store: "main", Job: "A", AfterSeconds: -1},
	} {
		_, err := n.client().AddCancelRule(t.Context(), rule, "", 0)
		wantText(t, err, want)
	}
}
