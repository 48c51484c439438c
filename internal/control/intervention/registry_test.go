package intervention

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

// start runs a registry with the kinds "pin" and "deny" until the test ends.
func start(t *testing.T, etcd ...string) *Registry {
	t.Helper()
	store, err := state.Open(t.Context(), state.Options{Dir: t.TempDir(), Etcd: state.EtcdOptions{Endpoints: etcd, Prefix: "/test"}})
	if err != nil {
		t.Fatal(err)
	}
	r := New(store, slog.New(slog.DiscardHandler))
	for _, name := range []string{"pin", "deny"} {
		r.Register(Kind{Name: name, Check: func(req *apiv1.InterventionRequest) error {
			if req.Target = strings.ToLower(req.Target); req.Target == "" {
				return errors.New("name a target")
			}
			return nil
		}})
	}
	var running sync.WaitGroup
	running.Go(func() { r.Run(t.Context()) })
	t.Cleanup(func() {
		running.Wait()
		_ = store.Close()
	})
	return r
}

func create(t *testing.T, r *Registry, kind, target string, lasts time.Duration) apiv1.Intervention {
	t.Helper()
	iv, err := r.Create(t.Context(), "ana", apiv1.InterventionRequest{Kind: kind, Target: target, Reason: newID(), ForSeconds: lasts.Seconds()})
	if err != nil {
		t.Error(err)
	}
	return iv
}

// follow returns a function that gives the targets of the pins last applied.
func follow(r *Registry) func() string {
	var mu sync.Mutex
	var targets []string
	r.Follow(func(pins []apiv1.Intervention) {
		mu.Lock()
		defer mu.Unlock()
		targets = nil
		for _, pin := range pins {
			targets = append(targets, pin.Target)
		}
	}, "pin")
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return strings.Join(targets, " ")
	}
}

func TestLifeOfAnIntervention(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := start(t)
		pinned := follow(r)
		expect := func(want string) {
			t.Helper()
			if got := pinned(); got != want {
				t.Errorf("in force: %q, want %q", got, want)
			}
			time.Sleep(time.Second)
		}
		a := create(t, r, "pin", "a", 0)
		expect("a")
		create(t, r, "deny", "a", 0)
		expect("a")
		replaced := create(t, r, "pin", "b", time.Hour)
		expect("a b")
		b := create(t, r, "pin", "B", time.Minute)
		expect("a b")
		if _, err := r.Undo(t.Context(), "bo", a.ID); err != nil {
			t.Fatal(err)
		}
		expect("b")

		time.Sleep(time.Until(b.ExpiresAt) - time.Nanosecond)
		synctest.Wait()
		if pinned() != "b" {
			t.Error("it ended early")
		}
		time.Sleep(time.Nanosecond)
		synctest.Wait()
		expect("b")
		time.Sleep(time.Until(replaced.ExpiresAt))
		synctest.Wait()
		expect("")

		for _, id := range []string{a.ID, replaced.ID, b.ID} {
			if _, err := r.Undo(t.Context(), "bo", id); !errors.Is(err, ErrNotFound) {
				t.Errorf("undoing one that has ended: %v", err)
			}
		}
		var history []string
		for _, e := range r.History() {
			history = append(history, fmt.Sprint(e.Actor, " ", e.Action, " ", e.Intervention.Kind, " ", e.Intervention.Target))
		}
		want := []string{
			"heatsink expired pin b", "heatsink returned pin b", "heatsink expired pin b",
			"bo undone pin a", "ana created pin b", "ana replaced pin b",
			"ana created pin b", "ana created deny a", "ana created pin a",
		}
		if !slices.Equal(history, want) {
			t.Errorf("history: %q", history)
		}
	})
}

func TestRefusalsChangeNothing(t *testing.T) {
	r := start(t)
	long := strings.Repeat("x", MaxText+1)
	for want, req := range map[string]apiv1.InterventionRequest{
		"this server knows deny, pin": {Kind: "pinn", Target: "a"},
		"name a target":               {Kind: "pin"},
		"bytes of target":             {Kind: "pin", Target: long},
		"bytes of reason":             {Kind: "pin", Target: "a", Reason: long},
		"bytes of params":             {Kind: "pin", Target: "a", Params: map[string]string{"p": long}},
	} {
		if _, err := r.Create(t.Context(), "ana", req); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if len(r.Active())+len(r.History()) != 0 {
		t.Errorf("stored: %v, %v", r.Active(), r.History())
	}
}

// fill stores n records without the cost of a commit each.
func fill(ctx context.Context, r *Registry, n int, put func(key string) state.Op) error {
	ops := make([]state.Op, n)
	for i := range ops {
		ops[i] = put(fmt.Sprintf("%020d", i))
	}
	for batch := range slices.Chunk(ops, state.MaxOps) {
		if err := r.store.Commit(ctx, batch...); err != nil {
			return err
		}
	}
	return nil
}

func TestHistoryIsBounded(t *testing.T) {
	r := start(t)
	if err := fill(t.Context(), r, MaxHistory, func(key string) state.Op { return r.history.people.Put(key, apiv1.Event{Actor: key}) }); err != nil {
		t.Fatal(err)
	}
	made := create(t, r, "pin", "a", 0)
	history := r.History()
	if len(history) != MaxHistory || history[0].Intervention.ID != made.ID || history[MaxHistory-1].Actor != fmt.Sprintf("%020d", 1) {
		t.Errorf("%d events, from %v to %v", len(history), history[0], history[len(history)-1])
	}
}

func TestTwoNodes(t *testing.T) {
	etcd := testenv.StartEtcd(t, nil)
	a, b := start(t, etcd.URL), start(t, etcd.URL)
	pinnedOnB := follow(b)
	awaitOnB := func(want string) {
		t.Helper()
		testenv.Eventually(t, "the other node", func() error {
			if got := pinnedOnB(); got != want {
				return fmt.Errorf("in force: %q, want %q", got, want)
			}
			return nil
		})
	}

	if _, err := b.Undo(t.Context(), "bo", create(t, a, "pin", "brief", 0).ID); err != nil {
		t.Errorf("undoing at once on the other node: %v", err)
	}
	var racers sync.WaitGroup
	for _, r := range []*Registry{a, b, a, b} {
		racers.Go(func() { create(t, r, "pin", "same", 0) })
	}
	racers.Wait()
	awaitOnB("same")

	// An intervention ends on time without etcd.
	create(t, b, "pin", "timed", 2*time.Second)
	etcd.Kill()
	awaitOnB("same")
}
