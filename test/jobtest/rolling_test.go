package jobtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/test/testenv"
)

// balance runs the HAProxy configuration that users get, with its addresses changed to these nodes'.
func balance(t *testing.T, nodes []*testenv.Node) (addr string, balancer *testenv.Process) {
	addr = testenv.Addr(t)
	changes := []string{"10.0.4.10:6380", addr}
	for i, n := range nodes {
		httpPort := n.URL[strings.LastIndex(n.URL, ":")+1:]
		changes = append(changes, fmt.Sprintf("10.0.4.%d:6380 port 8087", i+1), n.Addr+" port "+httpPort)
	}
	config := strings.NewReplacer(changes...).Replace(string(must(os.ReadFile("../../deploy/haproxy.cfg"))))
	file := filepath.Join(t.TempDir(), "haproxy.cfg")
	if err := os.WriteFile(file, []byte(config), 0o600); err != nil || strings.Contains(config, "10.0.4.") {
		t.Fatalf("%v in:\n%s", err, config)
	}
	return addr, testenv.Start(t, testenv.Command{
		Path: testenv.Binary(t, "haproxy"), Args: []string{"-db", "-n", "256", "-f", file}, Ready: testenv.Listening(addr),
	})
}

// useCache adds to a hot counter and reads it back, with a client that reconnects, until ctx ends.
func useCache(ctx context.Context, t *testing.T, addr string, added *atomic.Int64) {
	client := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 1, ReadTimeout: testenv.Patience})
	defer client.Close()
	for tick := time.Tick(5 * time.Millisecond); ctx.Err() == nil; <-tick {
		wrote, writeErr := client.Incr(context.Background(), "views").Result()
		read, readErr := client.Get(context.Background(), "views").Int64()
		if err := errors.Join(writeErr, readErr); err != nil || read < wrote {
			t.Errorf("wrote %d and read %d: %v", wrote, read, err)
			return
		}
		added.Add(1)
	}
}

func TestARollingRestartFailsNoRequestAndLosesNoJob(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "sidekiq")
	r := &rig{Journal: testenv.NewJournal(t), t: t, redis: testenv.StartRedis(t), system: wire}
	config := settings{
		"redis": testenv.Shards(r.redis.URL()), "jobs": settings{"tenant": settings{"default": "args.0"}},
		"hot": settings{"threshold": "10/s"}, "etcd": []string{testenv.StartEtcd(t, nil).URL}, "drain": settings{"delay": "2s"},
	}
	nodes := make([]*testenv.Node, 3)
	for i := range nodes {
		nodes[i] = testenv.StartNode(t, must(os.Executable()), config, asHeatsink+"=1")
	}
	addr, balancer := balance(t, nodes)
	r.queues = addr
	r.sidekiq(testenv.SidekiqOptions{Concurrency: 10})

	var added, enqueued atomic.Int64
	var traffic sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer traffic.Wait()
	defer stop()
	for range 6 {
		traffic.Go(func() { useCache(ctx, t, addr, &added) })
	}
	traffic.Go(func() {
		app := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: testenv.Patience})
		defer app.Close()
		for tick := time.Tick(50 * time.Millisecond); ctx.Err() == nil; <-tick {
			if err := app.LPush(context.Background(), "queue:default", batch("a", 5)).Err(); err != nil {
				t.Errorf("enqueuing: %v", err)
			}
			enqueued.Add(5)
		}
	})
	for i, n := range nodes {
		r.Await("a", int(enqueued.Load())+20)
		if n.Metric("heatsink_proxy_clients") == 0 {
			t.Errorf("node %d has no client to lose", i)
		}
		equal(t, "the exit status", n.Stop(syscall.SIGTERM), 0)
		n.Restart()
		await(t, "HAProxy's view", true, func() bool {
			out, name := balancer.Output(), "heatsink/"+string(rune('a'+i))
			return strings.LastIndex(out, name+" is UP") > strings.LastIndex(out, name+" is DOWN")
		})
	}
	r.Await("a", int(enqueued.Load())+20)
	stop()
	traffic.Wait()

	equal(t, "the counter", r.redis.Do("GET", "views").Text, fmt.Sprint(added.Load()))
	r.Await("a", int(enqueued.Load()))
	lost, repeats := r.account(int(enqueued.Load()))
	t.Logf("%d requests and %d jobs: %d jobs lost, %d ran again", 2*added.Load(), enqueued.Load(), lost, repeats)
	equal(t, "lost jobs", lost, 0)
}
