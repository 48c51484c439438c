package jobengine_test

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/jobengine/sidekiq"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/jobs"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A node is an engine and its proxy in this process, on real Redis.
type node struct {
	*jobengine.Engine
	t     *testing.T
	redis *testenv.Redis
	addr  string
	stop  func() // as on SIGTERM
}

func start(t *testing.T, opts jobengine.Options, rules ...jobs.Rule) *node {
	t.Parallel()
	redis := testenv.StartRedis(t)
	return startOn(t, redis, redis.URL(), opts, rules...)
}

// startOn starts a node that reaches the Redis at url, which may be a relay's.
func startOn(t *testing.T, redis *testenv.Redis, url string, opts jobengine.Options, rules ...jobs.Rule) *node {
	t.Helper()
	if opts.Backend == nil {
		opts.Backend = open(t, url, testenv.Patience)
	}
	if opts.System == nil {
		opts.System = must(sidekiq.Open(jobengine.Settings{
			Namespace: jobengine.Prefix(opts.Namespace), TenantPaths: map[string]string{"default": "args.0"},
		}))
	}
	if opts.Strained == nil {
		opts.Strained = func(string) bool { return false }
	}
	if opts.Ended == nil {
		opts.Ended = func(string) bool { return true }
	}
	if opts.Stale == nil {
		opts.Stale = func() bool { return false }
	}
	if opts.Observe == nil {
		opts.Observe = func(jobs.Job, bool) {}
	}
	opts.CatchUp = func(context.Context) {}
	n := &node{Engine: must(jobengine.New(opts)), t: t, redis: redis}
	n.rule(rules...)
	ln := must(net.Listen("tcp", "127.0.0.1:0"))
	server := proxy.New(proxy.Options{Backend: opts.Backend, Stages: n.Stages()})
	served := make(chan error, 1)
	go func() { served <- server.Serve(ln) }()
	n.addr, n.stop = ln.Addr().String(), sync.OnceFunc(func() {
		ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
		defer cancel()
		if err := cmp.Or(server.Shutdown(ctx), <-served); err != nil {
			t.Error(err)
		}
		n.Close()
		opts.Backend.Close()
	})
	t.Cleanup(n.stop)
	return n
}

func open(t *testing.T, url string, timeout time.Duration) *backend.Backend {
	return must(backend.Open(t.Context(), backend.Options{Shards: map[string]string{"jobs": url}, Timeout: timeout}))
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (n *node) rule(rules ...jobs.Rule) { n.SetRules(must(jobs.NewSet(rules...))) }

func (n *node) dial() *testenv.RedisConn { return testenv.DialRedis(n.t, n.addr) }

func quarantine(tenant string) jobs.Rule {
	return jobs.Rule{ID: "stop-" + tenant, Action: jobs.Quarantine, Tenant: tenant}
}

func limit(tenant string, perSecond float64) jobs.Rule {
	return jobs.Rule{ID: "slow-" + tenant, Action: jobs.Limit, Tenant: tenant, Rate: perSecond}
}

// job has what a JSON round trip would damage.
func job(tenant string, i int) string {
	return fmt.Sprintf(`{"retry":true,"queue":"default","args":[%q,9007199254740993,1.0,[],"é<&>\n"],"class":"SyncJob","jid":"%s-%d"}`, tenant, tenant, i)
}

func batch(tenant string, n int) (payloads []string) {
	for i := range n {
		payloads = append(payloads, job(tenant, i))
	}
	return payloads
}

// enqueue pushes as Sidekiq does.
func enqueue(t *testing.T, conn *testenv.RedisConn, payloads ...string) {
	t.Helper()
	must(conn.Do("SADD", "queues", "default"))
	for some := range slices.Chunk(payloads, 1000) {
		if reply := must(conn.Do(append([]string{"LPUSH", "queue:default"}, some...)...)); reply.Kind != ':' {
			t.Fatalf("LPUSH: %v", reply)
		}
	}
}

// fetch waits for a job as a worker does.
func fetch(t *testing.T, conn *testenv.RedisConn) string {
	t.Helper()
	reply := must(conn.Do("BRPOP", "queue:other", "queue:default", "50"))
	if len(reply.Elems) != 2 || reply.Elems[0].Text != "queue:default" {
		t.Fatalf("BRPOP: %v", reply)
	}
	return reply.Elems[1].Text
}

// work takes so many jobs from the default queue, as a worker that is connected straight to Redis.
func work(t *testing.T, redis *testenv.Redis, count int) (ran []string) {
	t.Helper()
	conn := redis.Dial()
	for range count {
		ran = append(ran, fetch(t, conn))
	}
	return ran
}

// A courierSystem is a ClientSystem that only takes deliveries.
type courierSystem struct {
	jobengine.ClientSystem
	deliver func(jobengine.Delivery) error
}

func (courierSystem) Name() string { return "asynq" }

func (s courierSystem) Deliver(_ context.Context, d jobengine.Delivery) error { return s.deliver(d) }

func (courierSystem) Backlog(context.Context, *jobengine.Redis, string) (int, error) { return 0, nil }

func (courierSystem) Locate(context.Context, *jobengine.Redis, string) ([]jobengine.Location, error) {
	return nil, nil
}

// queued returns a queue in the order that it would be fetched.
func queued(redis *testenv.Redis, queue string) (payloads []string) {
	for _, v := range slices.Backward(redis.Do("LRANGE", "queue:"+queue, "0", "-1").Elems) {
		payloads = append(payloads, v.Text)
	}
	return payloads
}

func awaitQueue(t *testing.T, redis *testenv.Redis, queue string, want []string) {
	t.Helper()
	var got []string // one reading, since a sweep may set the jobs aside again
	await(t, "the length of "+queue, strconv.Itoa(len(want)), func() string {
		got = queued(redis, queue)
		return strconv.Itoa(len(got))
	})
	sameJobs(t, got, want)
}

func sameJobs(t *testing.T, got, want []string) {
	t.Helper()
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("job %d is %s, want %s", i, got[i], want[i])
		}
	}
	equal(t, "the number of jobs", len(got), len(want))
}

func sorted(payloads []string) []string { return slices.Sorted(slices.Values(payloads)) }

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func await[T comparable](t *testing.T, what string, want T, get func() T) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprintf("%s is %v", what, want), func() error {
		if got := get(); got != want {
			return fmt.Errorf("it is %v", got)
		}
		return nil
	})
}

func (n *node) held(state jobengine.State) (count int) {
	groups, _ := n.Held(n.t.Context(), jobengine.Filter{State: state}) // A test may have a quarantine down.
	for _, g := range groups {
		count += int(g.Count)
	}
	return count
}

func (n *node) awaitHeld(state jobengine.State, want int) {
	n.t.Helper()
	await(n.t, "the number of jobs "+state, want, func() int { return n.held(state) })
}

func (n *node) awaitBlocked(want int) {
	n.t.Helper()
	await(n.t, "the number of blocked workers", strconv.Itoa(want), func() string { return n.redis.Do("INFO").Field("blocked_clients") })
}

// heartbeat writes what a Sidekiq process does.
func heartbeat(redis *testenv.Redis, queue string, at time.Time, running ...string) {
	redis.Do("DEL", "host:1:work")
	for i, payload := range running {
		redis.Do("HSET", "host:1:work", strconv.Itoa(i), fmt.Sprintf(`{"queue":%q,"payload":%q}`, queue, payload))
	}
	redis.Do("SADD", "processes", "host:1")
	redis.Do("HSET", "host:1", "info", fmt.Sprintf(`{"queues":[%q]}`, queue), "quiet", "false", "beat", fmt.Sprint(at.Unix()))
}
