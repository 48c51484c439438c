package main

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

//go:embed jobs.rb
var jobClasses string

// threads is the concurrency of each of the two Sidekiq processes.
const threads = 5

// A rig is one small production: three Redis shards, a Redis for jobs, a MariaDB
// primary with a replica, etcd, two nodes, and a Sidekiq process behind each.
type rig struct {
	testenv.T
	shards    []*testenv.Redis
	jobsRedis *testenv.Redis
	db        *testenv.MySQL
	nodes     []*testenv.Node
	jobAddrs  []string
	journal   *testenv.Journal
	celery    bool
	flags     string // a folder whose files change what the jobs do

	// speed multiplies all ordinary traffic.
	speed atomic.Int64
	// What the tenants other than the culprit get done.
	requests, writes tally
	culpritsJobs     tally // enqueued

	mu       sync.Mutex
	enqueued []string // the labels of jobs whose enqueue was acknowledged
	labels   atomic.Int64
}

type rigOptions struct {
	protected, record, celery bool
	shardArgs                 []string
	incidents                 testenv.Settings
}

func startRig(t testenv.T, binary string, o rigOptions) *rig {
	r := &rig{T: t, jobsRedis: testenv.StartRedis(t), journal: testenv.NewJournal(t), flags: t.TempDir()}
	r.speed.Store(1)
	r.celery = o.celery
	var urls []string
	for range 3 {
		shard := testenv.StartRedis(t, testenv.RedisOptions{Args: o.shardArgs})
		r.shards, urls = append(r.shards, shard), append(urls, shard.URL())
	}
	r.db = testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1})
	r.db.Primary.Exec("CREATE TABLE imports (n INT)", "CREATE TABLE notes (n INT)")
	etcd := testenv.StartEtcd(t, nil)

	for range 2 {
		jobs := testenv.Addr(t)
		config := testenv.Settings{
			"etcd": []string{etcd.URL}, "redis": testenv.Shards(urls...), "tenants": testenv.Settings{"key": "t:<tenant>:*"},
			"jobs": testenv.Settings{"listen": jobs, "redis": r.jobsRedis.URL(), "tenant": testenv.Settings{"default": "args.0"}},
			"stores": testenv.Settings{"main": testenv.Settings{
				"primary": r.db.Primary.URL, "replicas": []string{r.db.Replicas[0].URL}, "max_lag": "1s",
				"signals": testenv.Settings{"running": testenv.Settings{"measure": "running", "max": 8}},
			}},
			"autopilot": "act", "incidents": o.incidents,
		}
		if o.celery {
			config["jobs"].(testenv.Settings)["system"] = "celery"
		}
		if !o.protected {
			config["autopilot"], config["hot"] = "off", testenv.Settings{"mode": "observe"}
		}
		if o.record {
			config["log"] = testenv.Settings{"level": "debug", "format": "json"}
		}
		r.nodes, r.jobAddrs = append(r.nodes, testenv.StartNode(t, binary, config)), append(r.jobAddrs, jobs)
	}
	for _, addr := range r.jobAddrs {
		if o.celery {
			r.startCelery(addr, r.db.Primary.URL)
			continue
		}
		testenv.StartSidekiq(t, testenv.SidekiqOptions{
			Redis: "redis://" + addr, Concurrency: threads, Journal: r.journal, Setup: jobClasses,
			Env: []string{"DATABASE_URL=" + r.db.Primary.URL, "FLAGS=" + r.flags, "GEM_LIB=" + gemLib(t)},
		})
	}
	return r
}

// gemLib is the gem's source, seen from the top of the repository.
func gemLib(t testenv.T) string {
	path, err := filepath.Abs("ruby/lib")
	must(t, err)
	return path
}

func (r *rig) client() *heatsink.Client {
	client, err := heatsink.NewClient(r.nodes[len(r.nodes)-1].URL, heatsink.Options{Actor: "gameday"})
	must(r, err)
	return client
}

func (r *rig) incidents() []heatsink.Incident {
	list, err := r.client().Incidents(context.Background())
	must(r, err)
	return list.Incidents
}

// actions returns every intervention that has been made.
func (r *rig) actions() (made []heatsink.Intervention) {
	events, err := r.client().History(context.Background())
	must(r, err)
	for _, e := range events {
		if e.Action == "created" {
			made = append(made, e.Intervention)
		}
	}
	return made
}

func (r *rig) raise(flag string) { must(r, os.WriteFile(filepath.Join(r.flags, flag), nil, 0o600)) }

func (r *rig) lower(flag string) { must(r, os.RemoveAll(filepath.Join(r.flags, flag))) }

// settle ends the incident as a person would, and counts the acknowledged jobs that
// never ran to their end. Nothing may enqueue any more.
func (r *rig) settle() (jobs, lost int) {
	r.lower(culprit)
	r.raise("drain")
	client, direct := r.client(), r.jobsRedis
	testenv.Eventually(r, "the jobs to drain", func() error {
		active, err := client.Active(context.Background())
		for _, iv := range active {
			_, _ = client.Undo(context.Background(), iv.ID) // one that remains is tried again
		}
		held, _ := client.HeldJobs(context.Background(), heatsink.JobFilter{})
		if queued := direct.Do("EXISTS", "queue:default", "retry", "celery", "unacked").Text; err == nil && (len(active) > 0 || held.Total > 0 || queued != "0") {
			err = fmt.Errorf("%d interventions, %d jobs held, and %s lists of jobs", len(active), held.Total, queued)
		}
		return err
	})
	// The last ones may still be running.
	for tries := 0; tries == 0 || lost > 0 && tries < 10; tries++ {
		time.Sleep(time.Second / 2)
		done := map[string]bool{}
		for _, run := range r.journal.Runs("") {
			done[run.Label] = done[run.Label] || run.Succeeded()
		}
		lost = len(slices.DeleteFunc(slices.Clone(r.enqueued), func(label string) bool { return done[label] }))
	}
	return len(r.enqueued), lost
}

// record writes the samples that a node has logged, a line each, with figures cut to two decimals.
func (r *rig) record(dir, name string) {
	if dir == "" {
		return
	}
	var samples []byte
	for line := range strings.Lines(r.nodes[0].Output()) {
		var entry struct{ Sample json.RawMessage }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Sample != nil {
			samples = append(append(samples, entry.Sample...), '\n')
		}
	}
	samples = regexp.MustCompile(`(":\d+\.\d\d)\d+([,}])`).ReplaceAll(samples, []byte("$1$2"))
	must(r, os.WriteFile(filepath.Join(dir, name+".jsonl"), samples, 0o600))
}
