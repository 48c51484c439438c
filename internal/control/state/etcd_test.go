package state_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

func nodeOf(t *testing.T, url string) state.Options {
	return state.Options{Dir: t.TempDir(), Agreed: []string{"map"}, Etcd: state.EtcdOptions{Endpoints: []string{url}, Prefix: "/fleet"}}
}

func numbers(s *state.Store) state.Table[int] { return state.NewTable[int](s, "t", 1) }

func rawClient(t *testing.T, url string) *clientv3.Client {
	t.Helper()
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func awaitTrouble(t *testing.T, s *state.Store, want bool) {
	t.Helper()
	testenv.Eventually(t, "the node to notice", func() error {
		if err := s.Trouble(); (err != nil) != want {
			return fmt.Errorf("trouble is %v", fmt.Sprint(err))
		}
		return nil
	})
}

func must[T any](_ T, err error) {
	if err != nil {
		panic(err)
	}
}

func TestNodeStartsOnItsLastKnownState(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, nil)
	optsB := nodeOf(t, etcd.URL)
	a, b := open(t, nodeOf(t, etcd.URL)), open(t, optsB)
	commit(t, a, numbers(a).Put("x", 1), numbers(a).Put("y", 2), state.NewTable[int](a, "live/r", 1).Put("a", 1))
	awaitRecords(t, numbers(b), "x=1 y=2")
	closeStore(t, b)
	commit(t, a, numbers(a).Delete("y"), numbers(a).Put("z", 3))

	etcd.Kill()
	b = open(t, optsB)
	wantRecords(t, numbers(b), "x=1 y=2")
	wantRecords(t, state.NewTable[int](b, "live/r", 1), "")
	err := b.Commit(t.Context(), numbers(b).Put("lost", 1))
	wantError(t, err, "nothing was changed")
	if !errors.Is(err, state.ErrUnavailable) {
		t.Errorf("%v is not ErrUnavailable", err)
	}
	awaitTrouble(t, a, true)

	_, err = state.Open(t.Context(), nodeOf(t, etcd.URL))
	wantError(t, err, "cannot use etcd at "+etcd.URL)
	wantError(t, err, "connection refused")

	etcd.Restart()
	awaitRecords(t, numbers(b), "x=1 z=3")
	awaitTrouble(t, a, false)
	commit(t, a, numbers(a).Put("x", 4))
	awaitRecords(t, numbers(b), "x=4 z=3")
}

func TestFrozenEtcdIsNoticed(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, nil)
	s := open(t, nodeOf(t, etcd.URL))
	etcd.Freeze()
	if err := s.Commit(t.Context(), numbers(s).Put("x", 1)); !errors.Is(err, state.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
	awaitTrouble(t, s, true)
	etcd.Resume()
	awaitTrouble(t, s, false)
	commit(t, s, numbers(s).Put("x", 2))
}

func TestSingleNodesJoinAFleet(t *testing.T) {
	t.Parallel()
	url := testenv.StartEtcd(t, nil).URL
	alone := func(slots int, key string) state.Options {
		opts := nodeOf(t, url)
		s := open(t, state.Options{Dir: opts.Dir})
		commit(t, s, state.NewTable[int](s, "map", 1).Put("redis", slots), numbers(s).Put(key, 1))
		closeStore(t, s)
		return opts
	}
	first := open(t, alone(7, "first"))
	wantRecords(t, numbers(open(t, alone(7, "second"))), "first=1 second=1")

	odd := alone(8, "odd")
	_, err := state.Open(t.Context(), odd)
	wantError(t, err, "this node brings a different map")
	commit(t, first, numbers(first).Put("last", 1))
	wantRecords(t, numbers(first), "first=1 last=1 second=1")
	wantRecords(t, numbers(open(t, state.Options{Dir: odd.Dir})), "odd=1")
}

func TestFleetRefillsAnEmptiedEtcd(t *testing.T) {
	t.Parallel()
	url := testenv.StartEtcd(t, nil).URL
	optsStale := nodeOf(t, url)
	current, stale := open(t, nodeOf(t, url)), open(t, optsStale)
	commit(t, stale, numbers(stale).Put("kept", 1), numbers(stale).Put("undone", 1))
	closeStore(t, stale)
	commit(t, current, numbers(current).Delete("undone"))

	raw := rawClient(t, url)
	must(raw.Delete(t.Context(), "/fleet/", clientv3.WithPrefix()))
	testenv.Eventually(t, "the refill", func() error {
		resp, err := raw.Get(t.Context(), "/fleet/meta/fleet")
		if err == nil && resp.Count == 0 {
			return errors.New("etcd is empty")
		}
		return err
	})
	wantRecords(t, numbers(current), "kept=1")
	wantRecords(t, numbers(open(t, optsStale)), "kept=1")
}

func TestLargeStateIsReadWhole(t *testing.T) {
	t.Parallel()
	url := testenv.StartEtcd(t, nil).URL
	s := open(t, nodeOf(t, url))
	for batch := range 17 {
		var ops []state.Op
		for i := range state.MaxOps {
			ops = append(ops, numbers(s).Put(fmt.Sprint(batch, "/", i), i))
		}
		commit(t, s, ops...)
	}
	if got := len(numbers(open(t, nodeOf(t, url))).Keys("")); got != 17*state.MaxOps {
		t.Errorf("a new node has %d records", got)
	}
}

func TestHistoryIsCompacted(t *testing.T) {
	t.Parallel()
	opts := nodeOf(t, testenv.StartEtcd(t, nil).URL)
	opts.Etcd.KeepHistory = time.Millisecond
	s := open(t, opts)
	commit(t, s, numbers(s).Put("x", 1))
	old := get(t, numbers(s), "x").Rev
	commit(t, s, numbers(s).Put("x", 2))
	raw := rawClient(t, opts.Etcd.Endpoints[0])
	testenv.Eventually(t, "compaction", func() error {
		commit(t, s, numbers(s).Put("y", 1)) // An etcd that has stood still since it was marked is left alone.
		if _, err := raw.Get(t.Context(), "/fleet/t/x", clientv3.WithRev(old)); !errors.Is(err, rpctypes.ErrCompacted) {
			return errors.New("the old revision is still there")
		}
		return nil
	})
	commit(t, s, numbers(s).Put("x", 3))
}

// startLeaderless returns the URL of an etcd member that has lost its only peer.
func startLeaderless(t *testing.T) string {
	binary := testenv.Binary(t, "etcd")
	peers := []string{"http://" + testenv.Addr(t), "http://" + testenv.Addr(t)}
	var url string
	var members []*testenv.Process
	for i, peer := range peers {
		url = "http://" + testenv.Addr(t)
		members = append(members, testenv.Start(t, testenv.Command{Path: binary, Env: []string{"ETCD_UNSUPPORTED_ARCH=" + runtime.GOARCH}, Args: []string{
			"--name", fmt.Sprint(i), "--listen-client-urls", url, "--advertise-client-urls", url, "--listen-peer-urls", peer,
			"--initial-advertise-peer-urls", peer, "--initial-cluster", "0=" + peers[0] + ",1=" + peers[1],
		}}))
	}
	raw := rawClient(t, url)
	awaitLeader := func(want bool) {
		testenv.Eventually(t, "an election", func() error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			status, err := raw.Status(ctx, url)
			if err == nil && (status.Leader != 0) != want {
				return fmt.Errorf("the leader is %x", status.Leader)
			}
			return err
		})
	}
	awaitLeader(true)
	members[0].Kill()
	awaitLeader(false)
	return url
}

func TestDeadAndLeaderlessMembersArePassedOver(t *testing.T) {
	t.Parallel()
	opts := nodeOf(t, "http://"+testenv.Addr(t))
	opts.Etcd.Endpoints = append(opts.Etcd.Endpoints, startLeaderless(t), testenv.StartEtcd(t, nil).URL)
	s := open(t, opts)
	for i := range 10 {
		commit(t, s, numbers(s).Put("x", i))
	}
}

func TestEtcdOfALaterFormatIsRefused(t *testing.T) {
	t.Parallel()
	url := testenv.StartEtcd(t, nil).URL
	must(rawClient(t, url).Put(t.Context(), "/fleet/meta/fleet", `{"format":2,"id":"x"}`))
	_, err := state.Open(t.Context(), nodeOf(t, url))
	wantError(t, err, "later Heatsink (format 2")
}

func TestEtcdOverTLS(t *testing.T) {
	t.Parallel()
	certs := testenv.NewCerts(t)
	opts := nodeOf(t, testenv.StartEtcd(t, certs).URL)
	opts.Etcd.TLS = testenv.NewCerts(t).ClientConfig()
	_, err := state.Open(t.Context(), opts)
	wantError(t, err, "certificate signed by unknown authority")

	opts.Etcd.TLS = certs.ClientConfig()
	s := open(t, opts)
	commit(t, s, numbers(s).Put("x", 1))
}

func TestEtcdWithAPassword(t *testing.T) {
	t.Parallel()
	opts := nodeOf(t, testenv.StartEtcd(t, nil).URL)
	raw := rawClient(t, opts.Etcd.Endpoints[0])
	must(raw.UserAdd(t.Context(), "root", "open-sesame"))
	must(raw.UserGrantRole(t.Context(), "root", "root"))
	must(raw.AuthEnable(t.Context()))

	opts.Etcd.Username, opts.Etcd.Password = "root", "shut-sesame"
	_, err := state.Open(t.Context(), opts)
	wantError(t, err, "invalid user ID or password")
	if strings.Contains(fmt.Sprint(err), "sesame") {
		t.Errorf("the password is in %q", err)
	}
	opts.Etcd.Password = "open-sesame"
	s := open(t, opts)
	commit(t, s, numbers(s).Put("x", 1).WithTTL(time.Hour))
}
