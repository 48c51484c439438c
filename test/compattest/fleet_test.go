package compattest

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

type settings = testenv.Settings

// A fleet is the servers and the configuration that nodes of either build share.
type fleet struct {
	t      *testing.T
	queues *testenv.Redis
	big    *testenv.Redis // a dedicated shard
	config settings
}

func startFleet(t *testing.T, withEtcd bool) *fleet {
	f := &fleet{t: t, queues: testenv.StartRedis(t), big: testenv.StartRedis(t)}
	redis := testenv.Shards(testenv.StartRedis(t).URL(), testenv.StartRedis(t).URL())
	redis["dedicated"] = settings{"big": f.big.URL()}
	redis["timeout"] = "60s" // The released default is too short for a busy machine.
	f.config = settings{"redis": redis, "tenants": settings{"key": "t:<tenant>:*"}}
	if withEtcd {
		f.config["etcd"] = []string{testenv.StartEtcd(t, nil).URL}
	}
	return f
}

type node struct {
	*testenv.Node
	t           *testing.T
	build       build
	api         *heatsink.Client
	keys, queue *testenv.RedisConn
}

func (f *fleet) start(b build, name, data string) *node {
	f.t.Helper()
	config, jobsAddr := maps.Clone(f.config), testenv.Addr(f.t)
	config["node"], config["data"] = name, data
	config["jobs"] = settings{
		"redis": f.queues.URL(), "listen": jobsAddr, "timeout": "60s", "tenant": settings{"default": "args.0"},
	}
	n := &node{Node: testenv.StartNode(f.t, b.path("heatsink"), config), t: f.t, build: b}
	n.api = must(heatsink.NewClient(n.URL, heatsink.Options{}))
	n.keys, n.queue = testenv.DialRedis(f.t, n.Addr), testenv.DialRedis(f.t, jobsAddr)
	return n
}

func (n *node) stop() {
	n.t.Helper()
	equal(n.t, "the node's exit status", n.Stop(syscall.SIGTERM), 0)
}

// heatsink runs a command of the node's own build against it.
func (n *node) heatsink(line string) string {
	n.t.Helper()
	return n.build.run(n.t, "heatsink", append(strings.Fields(line), "--server", n.URL)...)
}

// keyNames are spread over the shards, and some belong to the tenants that get moved.
func keyNames() (names []string) {
	for i := range 100 {
		names = append(names, "plain:"+strconv.Itoa(i), "t:acme:"+strconv.Itoa(i), "t:bolt:"+strconv.Itoa(i))
	}
	return names
}

func (n *node) writeKeys(value string) {
	n.t.Helper()
	for _, key := range keyNames() {
		equal(n.t, "SET "+key, must(n.keys.Do("SET", key, value+key)).String(), "OK")
	}
}

func (n *node) checkKeys(value string) {
	n.t.Helper()
	for _, key := range keyNames() {
		if got := must(n.keys.Do("GET", key)).String(); got != value+key {
			n.t.Fatalf("%s reads %s as %s, want %s", n.build, key, got, value+key)
		}
	}
	// Neither build may show what the other keeps on the shards for itself.
	for _, key := range must(n.keys.Do("KEYS", "*")).Elems {
		if !strings.HasPrefix(key.Text, "plain:") && !strings.HasPrefix(key.Text, "t:") {
			n.t.Errorf("%s shows the key %s", n.build, key.Text)
		}
	}
}

// enqueue pushes jobs through the node, and returns them.
func (n *node) enqueue(class, tenant string, count int) (payloads []string) {
	n.t.Helper()
	for i := range count {
		payloads = append(payloads, testenv.SidekiqJob("default", class, tenant, i))
	}
	if err := n.queue.Enqueue("default", payloads...); err != nil {
		n.t.Fatal(err)
	}
	return payloads
}

// fetch takes jobs as a worker does, until it has as many as it wants. They must be those.
func (n *node) fetch(want []string) {
	n.t.Helper()
	var got []string
	testenv.Eventually(n.t, "jobs to fetch", func() error {
		for len(got) < len(want) {
			job := must(n.queue.Do("BRPOP", "queue:default", "0.2"))
			if len(job.Elems) != 2 {
				return fmt.Errorf("got %v after %d of %d jobs", job, len(got), len(want))
			}
			got = append(got, job.Elems[1].Text)
		}
		return nil
	})
	must(n.queue.Do("PING")) // shows that the last job has arrived
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		n.t.Errorf("%s gave the jobs\n%q, want\n%q", n.build, got, want)
	}
}

func (n *node) awaitHeld(rule string, want int64) {
	n.t.Helper()
	testenv.Eventually(n.t, "jobs to be held", func() error {
		held, err := n.api.HeldJobs(n.t.Context(), heatsink.JobFilter{Rule: rule})
		if err == nil && held.Total != want {
			err = fmt.Errorf("%s counts %d under rule %s, want %d", n.build, held.Total, rule, want)
		}
		return err
	})
}

// awaitActive waits until the node has heard of an intervention, or of its end.
func (n *node) awaitActive(id string, want bool) {
	n.t.Helper()
	testenv.Eventually(n.t, "the intervention to reach "+string(n.build), func() error {
		active, err := n.api.Active(n.t.Context())
		if err == nil && slices.ContainsFunc(active,
			func(iv heatsink.Intervention) bool { return iv.ID == id }) != want {
			err = fmt.Errorf("it has %+v", active)
		}
		return err
	})
}
