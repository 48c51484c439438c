package jobtest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	_ "github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink/test/testenv"
)

// One tenant's jobs make one shard's replica lag. Jobs for that shard are
// postponed, jobs for the other are not, the lag clears, and each job runs once.
func TestOnlyTheLaggingShardsJobsArePostponed(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "sidekiq")
	shards, stores := map[string]*testenv.MySQL{}, settings{}
	for name, maxLag := range map[string]string{"east": "500ms", "west": "30s"} { // A busy machine must not make west lag.
		db := testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1})
		db.Primary.Exec("CREATE TABLE runs (tenant CHAR(16), label INT, slept INT)")
		db.Sync()
		shards[name] = db
		stores[name] = settings{"type": "mysql", "primary": db.Primary.URL, "replicas": []string{db.Replicas[0].URL}, "max_lag": maxLag, "timeout": "30s"}
	}
	r := start(t, wire, settings{"stores": stores, "jobs.min_postpone": "1s"})
	r.sidekiq(testenv.SidekiqOptions{})
	state := func() (states string) {
		for _, store := range must(r.client.Stores(t.Context())) {
			states += store.Name + ":" + map[string]string{"ok": "ok", "paced": "ok", "exceeded": "lags"}[store.State] + " "
		}
		return states
	}
	await(t, "the stores", "east:ok west:ok ", state)

	homes := map[string]string{"runaway": "east", "neighbour": "east", "distant": "west"}
	file := filepath.Join(t.TempDir(), "tenants.csv")
	r.check(os.WriteFile(file, []byte("tenant,store\nrunaway,east\nneighbour,east\ndistant,west\n"), 0o600))
	r.heatsink("tenant", "import", file)
	r.heatsink("jobs", "rule", "postpone", "--class", "SQLJob", "--store", "auto")

	// Four threads write what the replica must apply with one.
	sent := map[string]int{}
	send := func(tenant string, seconds float64) {
		sent[tenant]++
		r.push(testenv.SidekiqJob("default", "SQLJob", tenant, sent[tenant], shards[homes[tenant]].Primary.URL,
			fmt.Sprintf("INSERT INTO runs VALUES ('%s', %d, SLEEP(%g))", tenant, sent[tenant], seconds)))
	}
	lagging := func() bool {
		return state() == "east:lags west:ok " && r.held(filter{Tenant: "runaway"}) > 0 && r.held(filter{Tenant: "neighbour"}) > 0
	}
	await(t, "a job to run on west while those for east wait", true, func() bool {
		for sent["runaway"]-len(r.Runs("runaway")) < 8 {
			send("runaway", 0.2)
		}
		if sent["neighbour"] == len(r.Runs("neighbour")) {
			send("neighbour", 0)
		}
		before := lagging()
		send("distant", 0)
		equal(t, "postponed jobs for west", r.held(filter{Tenant: "distant"}), 0)
		r.Await("distant", sent["distant"])
		return before && lagging()
	})

	for tenant, n := range sent {
		r.awaitOnce(tenant, n)
		shards[homes[tenant]].Sync()
		var rows, labels int
		r.check(shards[homes[tenant]].Replicas[0].DB.QueryRow("SELECT COUNT(*), COUNT(DISTINCT label) FROM runs WHERE tenant = ?", tenant).Scan(&rows, &labels))
		equal(t, "rows and labels of "+tenant, [2]int{rows, labels}, [2]int{n, n})
	}
	await(t, "the stores", "east:ok west:ok ", state)
	equal(t, "jobs still held", r.held(filter{}), 0)
	t.Logf("jobs: %v", sent)
}
