package testenv_test

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestPortsAreNotHandedOutTwice(t *testing.T) {
	seen := map[int]bool{}
	for range 500 {
		port := testenv.Port(t)
		if seen[port] {
			t.Fatalf("port %d came twice", port)
		}
		seen[port] = true
	}
}

func TestRedisFreezesAndRestarts(t *testing.T) {
	t.Parallel()
	r := testenv.StartRedis(t)
	conn := r.Dial()
	r.Freeze()
	if err := conn.Send([]string{"SET", "k", "v"}); err != nil {
		t.Fatal(err)
	}
	_ = conn.SetReadDeadline(time.Now().Add(50 * time.Millisecond))
	if _, err := conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("reading from a frozen server: %v", err)
	}
	r.Resume()
	if reply, err := conn.Receive(); err != nil || reply.String() != "OK" {
		t.Fatalf("after Resume: %v, %v", reply, err)
	}
	r.Restart()
	if got := r.Do("GET", "k"); !got.Null {
		t.Fatalf("k survived a restart: %v", got)
	}
}

func TestReplicaWithPasswordAndTLS(t *testing.T) {
	t.Parallel()
	opts := testenv.RedisOptions{Password: "p@ss word", TLS: testenv.NewCerts(t)}
	opts.ReplicaOf = testenv.StartRedis(t, opts)
	opts.ReplicaOf.Do("SET", "k", "v")
	if got := testenv.StartRedis(t, opts).Do("GET", "k"); got.Text != "v" {
		t.Fatalf("the replica has %v", got)
	}
}

func TestEtcdRestarts(t *testing.T) {
	t.Parallel()
	e := testenv.StartEtcd(t, testenv.NewCerts(t))
	e.Kill()
	if testenv.Listening(e.Addr)() == nil {
		t.Fatal("etcd listens after Kill")
	}
	e.Restart()
	if err := testenv.Listening(e.Addr)(); err != nil {
		t.Fatal(err)
	}
}

func TestScopeStopsServersAfterAFailure(t *testing.T) {
	t.Parallel()
	sleep := testenv.Binary(t, "sleep")
	var p *testenv.Process
	ok := testenv.Scope(func(t testenv.T) {
		p = testenv.Start(t, testenv.Command{Path: sleep, Args: []string{"600"}})
		t.Fatalf("failing on purpose")
	})
	if ok || p.Running() {
		t.Fatalf("succeeded: %v, still running: %v", ok, p.Running())
	}
}
