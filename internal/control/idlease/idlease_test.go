package idlease

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

// A server is one node's pools, with a clock that the test moves.
type server struct {
	*Pools
	t   *testing.T
	now time.Time
}

func start(t *testing.T, opts state.Options) *server {
	t.Helper()
	store, err := state.Open(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	s := &server{t: t, now: time.Date(2026, 3, 1, 12, 0, 0, 0, time.UTC)}
	s.Pools = New(store, func() time.Time { return s.now })
	return s
}

func (s *server) ask(machines int, from time.Time, held apiv1.MachineLease) (apiv1.MachineLease, error) {
	return s.Acquire(s.t.Context(), apiv1.MachineLeaseRequest{Pool: "p", Machines: machines, From: from, Machine: held.Machine, Token: held.Token})
}

// want asks for one of two machine IDs.
func (s *server) want(machine int, held apiv1.MachineLease) apiv1.MachineLease {
	s.t.Helper()
	lease, err := s.ask(2, s.now, held)
	if err != nil || lease.Machine != machine || !lease.Until.Equal(s.now.Add(term)) {
		s.t.Fatalf("got %+v, %v; want machine %d for a term", lease, err, machine)
	}
	return lease
}

func (s *server) release(lease apiv1.MachineLease, until time.Time) {
	s.t.Helper()
	lease.Until = until
	if err := s.Release(s.t.Context(), lease); err != nil {
		s.t.Fatal(err)
	}
}

func TestLifeOfALease(t *testing.T) {
	var none apiv1.MachineLease
	dir := t.TempDir()
	s := start(t, state.Options{Dir: dir})
	crashed, running := s.want(0, none), s.want(1, none)

	if err := s.store.Close(); err != nil {
		t.Fatal(err)
	}
	s = start(t, state.Options{Dir: dir})
	s.now = s.now.Add(term / 2)
	running = s.want(1, running)
	if _, err := s.ask(2, s.now, none); !errors.Is(err, ErrFull) || !strings.Contains(err.Error(), "ends in 5m0s") {
		t.Errorf("with both leased: %v", err)
	}
	if other, err := s.Acquire(t.Context(), apiv1.MachineLeaseRequest{Pool: "other", Machines: 2, From: s.now}); err != nil || other.Machine != 0 {
		t.Errorf("another pool gave %+v, %v", other, err)
	}

	s.now = s.now.Add(term / 2)
	s.want(0, none)
	s.release(crashed, s.now) // too late to mean anything
	used := s.now.Add(time.Millisecond)
	s.release(running, used)
	if next := s.want(1, crashed); !next.From.Equal(used) {
		t.Errorf("the next lease starts at %s, want %s", next.From, used)
	}

	if _, err := s.ask(3, s.now.Add(8*time.Hour), none); !errors.Is(err, ErrClockAhead) || !strings.Contains(err.Error(), "8h0m0s") {
		t.Errorf("with a clock far ahead: %v", err)
	}
}

func TestLeasesNeverOverlap(t *testing.T) {
	s := start(t, state.Options{Dir: t.TempDir()})
	random := rand.New(rand.NewPCG(3, 3))
	wrong := func() time.Duration { return time.Duration(random.IntN(1500)-600) * time.Second }
	granted := map[string]apiv1.MachineLease{} // by token: the time that each holder may have stamped
	clients := make([]apiv1.MachineLease, 6)
	for range 200 {
		s.now = s.now.Add(wrong())
		held := &clients[random.IntN(len(clients))]
		if held.Token != "" && random.IntN(3) == 0 {
			// A release may arrive twice, or name a time before the lease.
			held.Until = slices.MinFunc([]time.Time{held.Until, held.From.Add(wrong())}, time.Time.Compare)
			granted[held.Token] = *held
			s.release(*held, held.Until)
			continue
		}
		from := s.now.Add(wrong())
		lease, err := s.ask(3, from, *held)
		if errors.Is(err, ErrFull) {
			continue
		}
		if err != nil || lease.Until.Sub(latest(from, lease.From)) < time.Second {
			t.Fatalf("from %s: %+v, %v", from, lease, err)
		}
		*held, granted[lease.Token] = lease, lease
	}
	if len(granted) < 30 {
		t.Fatalf("only %d leases were granted", len(granted))
	}
	for _, a := range granted {
		for _, b := range granted {
			if start := latest(a.From, b.From); a.Token != b.Token && a.Machine == b.Machine && start.Before(a.Until) && start.Before(b.Until) {
				t.Fatalf("%+v overlaps %+v", a, b)
			}
		}
	}
}

func TestNodesThatShareEtcd(t *testing.T) {
	etcd := state.EtcdOptions{Endpoints: []string{testenv.StartEtcd(t, nil).URL}, Prefix: "/test/"}
	nodes := []*server{start(t, state.Options{Dir: t.TempDir(), Etcd: etcd}), start(t, state.Options{Dir: t.TempDir(), Etcd: etcd})}

	leases := make([]apiv1.MachineLease, 16)
	var wg sync.WaitGroup
	for i := range leases {
		wg.Go(func() {
			var err error
			if leases[i], err = nodes[i%2].ask(len(leases), nodes[0].now, apiv1.MachineLease{}); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	taken := map[int]bool{}
	for i, lease := range leases {
		renewed, err := nodes[(i+1)%2].ask(len(leases), nodes[0].now, lease)
		if err != nil || renewed != lease || taken[lease.Machine] {
			t.Errorf("%+v was renewed on the other node as %+v, %v; taken before: %v", lease, renewed, err, taken[lease.Machine])
		}
		taken[lease.Machine] = true
	}
}
