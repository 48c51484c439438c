// Jobs measures job control against its speed targets, with the real program on
// real Redis. docs/reference/figures.md describes the method.
//
//	go run ./bench/jobs [-rows REGEXP] [-backlog 1000000]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"regexp"
	"runtime"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// bench is what a row works with.
type bench struct {
	testenv.T
	binary   string
	released string
	backlog  int
	tenants  int
	duration time.Duration
}

func main() {
	log.SetFlags(0)
	var b bench
	pattern := flag.String("rows", "", "run only the rows whose names match this `regexp`")
	flag.StringVar(&b.binary, "binary", "", "the heatsink `program` to measure; by default it is built")
	flag.StringVar(&b.released, "released", "", "an earlier heatsink `program`, for the row keeping")
	flag.IntVar(&b.backlog, "backlog", 1_000_000, "how many jobs are queued for the rows backlog and fair-flood")
	flag.IntVar(&b.tenants, "tenants", 1, "how many tenants the quarantined jobs of that row belong to")
	flag.DurationVar(&b.duration, "duration", time.Second, "how long each run of the rows rules and keeping lasts")
	flag.Parse()
	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		log.Fatalf("-rows: %v", err)
	}
	rows := []struct {
		name, title string
		run         func(bench)
	}{
		{"rules", "Enqueue and fetch with 1,000 rules that do not match", idleRules},
		{"keeping", "Keeping each job until its worker has it, against -released", keeping},
		{"backlog", "Quarantining a backlog", backlog},
		{"quiet", "A quiet tenant's job behind 50,000 limited ones", quietTenant},
		{"new-rule", "A new rule, on two nodes", newRule},
		{"fair-flood", "A fair queue: 100 quiet tenants behind a backlog, with 25 threads and jobs of 50 ms", fairFlood},
		{"fair-cost", "What a fair queue costs", fairCost},
	}
	testenv.Main(func(t testenv.T) {
		if b.binary == "" {
			b.binary = testenv.BuildHeatsink(t)
		}
		fmt.Printf("%d cores, %s\n", runtime.NumCPU(), runtime.Version())
		var failed []string
		for _, r := range rows {
			if !wanted.MatchString(r.name) {
				continue
			}
			fmt.Printf("\n%s: %s\n", r.name, r.title)
			if !testenv.Scope(func(t testenv.T) { b.T = t; r.run(b) }) {
				failed = append(failed, r.name)
			}
		}
		if failed != nil {
			t.Fatalf("could not measure %v", failed)
		}
	})
}

func (b bench) check(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

func verdict(met bool, format string, args ...any) {
	word := "met"
	if !met {
		word = "MISSED"
	}
	fmt.Printf("  %-7s%s\n", word, fmt.Sprintf(format, args...))
}

// A node is a running server, its jobs' address and its client.
type node struct {
	*testenv.Node
	*heatsink.Client
	jobs string
}

func (b bench) start(redis *testenv.Redis, config testenv.Settings) node {
	n := node{jobs: testenv.Addr(b)}
	config["jobs"] = testenv.Settings{
		"system": "sidekiq", "listen": n.jobs, "redis": redis.URL(), "tenant": testenv.Settings{"default": "args.0"},
	}
	n.Node = testenv.StartNode(b, b.binary, config, "GOMAXPROCS=1")
	var err error
	n.Client, err = heatsink.NewClient(n.URL, heatsink.Options{})
	b.check(err)
	return n
}

func (b bench) rule(n node, r heatsink.JobRule) string {
	made, err := n.AddJobRule(context.Background(), r, "benchmark", 0)
	b.check(err)
	return made.ID
}

// job is as Sidekiq 8 writes one.
func job(tenant string, i int) string {
	class := "SyncJob"
	if tenant == "quiet" {
		class = "MailJob"
	}
	return fmt.Sprintf(`{"retry":true,"queue":"default","args":[%q,%d],"class":%q,"jid":"%024x",`+
		`"created_at":1798213167448,"enqueued_at":1798213167448}`, tenant, i, class, i)
}

// fill queues n jobs straight into Redis.
func fill(redis *testenv.Redis, n int, tenant func(i int) string) {
	redis.Do("SADD", "queues", "default")
	for first := 0; first < n; first += 1000 {
		push := []string{"LPUSH", "queue:default"}
		for i := first; i < min(n, first+1000); i++ {
			push = append(push, job(tenant(i), i))
		}
		redis.Do(push...)
	}
}

// fetch returns a job, or "" if none came in time.
func fetch(conn *testenv.RedisConn, timeout string) (string, error) {
	reply, err := conn.Do("BRPOP", "queue:default", "queue:low", timeout)
	switch {
	case err != nil || reply.Null:
		return "", err
	case len(reply.Elems) != 2:
		return "", fmt.Errorf("BRPOP: %v", reply)
	}
	return reply.Elems[1].Text, nil
}
