package fleet

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

func join(t *testing.T, url string) *state.Store {
	t.Helper()
	etcd := state.EtcdOptions{Endpoints: []string{url}, Prefix: "/fleet", KeepHistory: time.Millisecond}
	store, err := state.Open(t.Context(), state.Options{Dir: t.TempDir(), Etcd: etcd})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

// A reporter tells the fleet one number.
type reporter struct {
	*Board[int]
	stop func()
}

func report(t *testing.T, url string, n int) reporter {
	b := NewBoard(join(t, url), fmt.Sprint("node", n), Reports[int]{
		Name: "numbers", Own: func() (int, bool) { return n, n > 0 },
		Sum: func(all []int) (sum int) {
			for _, n := range all {
				sum += n
			}
			return sum
		},
	})
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { b.Run(ctx) })
	r := reporter{b, func() { cancel(); running.Wait() }}
	t.Cleanup(r.stop)
	return r
}

func (r reporter) await(t *testing.T, sum int, partial string) (v View[int]) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("a sum of ", sum, " and ", partial), func() error {
		v = r.View()
		if v.Sum != sum || !strings.Contains(fmt.Sprint(v.Partial), partial) {
			return fmt.Errorf("%+v", v)
		}
		return nil
	})
	return v
}

const whole = "<nil>"

func TestEveryNodeHasTheSumOfThoseThatLive(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, nil)
	relay := testenv.StartRelay(t, etcd.Addr)
	first := report(t, "http://"+relay.Addr, 1)
	first.await(t, 1, whole)
	second, third, silent := report(t, etcd.URL, 10), report(t, etcd.URL, 100), report(t, etcd.URL, 0)
	if v := second.await(t, 111, whole); v.Nodes != 3 || *v.Own != 10 || v.Figures(nil) != 111 {
		t.Errorf("got %+v", v)
	}
	if v := silent.await(t, 111, whole); v.Own != nil {
		t.Errorf("a node with nothing to tell was counted as %d", *v.Own)
	}
	if others, err := second.Others(t.Context()); err != nil || len(others) != 2 || others[0].Report+others[1].Report != 101 {
		t.Errorf("the others are %+v, %v", others, err)
	}
	if mirrored := state.NewTable[any](silent.store, "~numbers", 1).Keys(""); len(mirrored) > 0 {
		t.Errorf("a node was sent the reports of %v", mirrored)
	}

	// The node that adds them up is cut off.
	relay.Refuse()
	if v := first.await(t, 0, "blind to other nodes"); v.Figures(func() int { return 1 }) != 1 {
		t.Errorf("got %+v", v)
	}
	third.await(t, 110, whole)
	relay.Restore()
	first.await(t, 111, whole)
	third.stop()
	second.await(t, 11, whole)
}

func TestFiguresSayWhoIsLeftOut(t *testing.T) {
	t.Parallel()
	r := report(t, testenv.StartEtcd(t, nil).URL, 1)
	earlier := state.NewTable[int](r.store, "live/pace", 1)
	if err := r.store.Commit(t.Context(), earlier.Put("old", 1)); err != nil {
		t.Fatal(err)
	}
	r.await(t, 1, "an earlier Heatsink")
	if _, err := state.NewInbox[int](r.store, "numbers", 2).Post(t.Context(), "later", 1, time.Hour); err != nil {
		t.Fatal(err)
	}
	r.await(t, 1, "cannot be read")
	if _, err := r.Others(t.Context()); !errors.Is(err, errUnread) {
		t.Errorf("got %v", err)
	}
}

func TestReportsSlowDownInASharedEtcdThatFills(t *testing.T) {
	t.Parallel()
	url := testenv.StartEtcd(t, nil, "--quota-backend-bytes", fmt.Sprint(4<<20)).URL
	other, err := clientv3.New(clientv3.Config{Endpoints: []string{url}})
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	put := func(size int) int64 {
		resp, err := other.Put(t.Context(), "/other", strings.Repeat("x", size))
		if err != nil {
			t.Fatal(err)
		}
		return resp.Header.Revision
	}
	for range 28 {
		put(100 << 10)
	}
	a, b := report(t, url, 1), report(t, url, 10)
	leader := NewLease(a.store, "live/leader", "a")
	testenv.Eventually(t, "the etcd to go quiet", func() error {
		leads, before := leader.Renew(t.Context(), LeaseLife), put(1)
		time.Sleep(2 * Interval)
		leads = leads && leader.Renew(t.Context(), LeaseLife)
		if writes := put(1) - before - 1; writes > 0 || !leads {
			return fmt.Errorf("%d writes; leading is %v", writes, leads)
		}
		return nil
	})
	if v := b.View(); v.Recent || !strings.Contains(fmt.Sprint(v.Partial), "times less often") {
		t.Errorf("got %+v", v)
	}

	if _, err := other.Compact(t.Context(), put(1), clientv3.WithCompactPhysical()); err != nil {
		t.Fatal(err)
	}
	put(1)
	b.await(t, 11, whole)
}

func TestALeaderThatWasReplacedCommitsNothing(t *testing.T) {
	t.Parallel()
	etcd := testenv.StartEtcd(t, nil)
	relay := testenv.StartRelay(t, etcd.Addr)
	a, b := NewLease(join(t, "http://"+relay.Addr), "live/t", "a"), NewLease(join(t, etcd.URL), "live/t", "b")
	if err := errors.Join(a.Take(t.Context(), time.Hour), b.Store.Sync(t.Context())); err != nil {
		t.Fatal(err)
	}
	if err := b.Take(t.Context(), time.Hour); !errors.Is(err, ErrNotLeader) || b.Held() || !a.Held() {
		t.Fatalf("taking a live leader's place gave %v", err)
	}

	// The old leader has yet to hear of it when it writes.
	relay.Hold(testenv.ToClient)
	if err := b.Take(t.Context(), 0); err != nil {
		t.Fatal(err)
	}
	work := state.NewTable[int](a.Store, "work", 1)
	guard, err := a.Guard(func(*string) error { return nil })
	relay.Restore()
	if err == nil {
		err = a.Store.Commit(t.Context(), work.Put("x", 1), guard)
	}
	if !errors.Is(err, state.ErrConflict) {
		t.Errorf("its commit gave %v", err)
	}
	if err := a.Commit(t.Context(), work.Put("x", 1)); !errors.Is(err, ErrNotLeader) || len(work.Keys("")) > 0 {
		t.Errorf("its next commit gave %v", err)
	}

	a.Resign(t.Context())
	b.Resign(t.Context())
	if err := errors.Join(a.Store.Sync(t.Context()), a.Take(t.Context(), time.Hour)); err != nil {
		t.Errorf("after the leader resigned: %v", err)
	}
}
