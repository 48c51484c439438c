package countertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/tally"
	"github.com/heatsink/heatsink/rollup"
	"github.com/heatsink/heatsink/test/testenv"
)

var errLost = errors.New("the reply was lost")

// intercepted is a real store with something in the way of its flushes.
type intercepted struct {
	tally.Backend
	ctx    context.Context // outlives the writer's, as a request on the network does
	around func(apply func() error) error
}

func (i intercepted) Apply(_ context.Context, r tally.Record, cells []tally.Cell) error {
	return i.around(func() error { return i.Backend.Apply(i.ctx, r, cells) })
}

func intercept(ctx context.Context, s *counter.Store, around func(apply func() error) error) *counter.Store {
	return tally.NewStore(intercepted{tally.BackendOf(s), ctx, around}, nil)
}

func lostRepliesAreNotCountedTwice(e *env) {
	var tries int
	var late []func() error
	c := e.counter(intercept(e.Context(), e.store, func(apply func() error) error {
		switch tries++; tries % 3 {
		case 1:
			late = append(late, apply)
			return errLost
		case 2:
			return errors.Join(apply(), errLost)
		}
		return apply()
	}), counter.Options{})
	for range 4 {
		e.ok(c.AddWait(e.Context(), "k", 1))
	}
	e.ok(c.Close(e.Context()))
	for _, apply := range late {
		e.fails(apply(), counter.ErrFenced)
	}
	e.totals(map[string]int64{"k": 4})
}

func cutConnectionsLoseNothing(e *env) {
	ctx, relay := e.Context(), testenv.StartRelay(e, e.place.At)
	far, err := place{e.place.Kind, relay.Addr}.open(ctx)
	e.ok(err)
	e.Cleanup(func() { _ = far.close() })
	c := e.counter(far.store, counter.Options{Split: 1})
	e.ok(c.AddWait(ctx, "k", 1))

	// The commit arrives, and its answer does not.
	holdAnswer := func(total int64) {
		relay.HoldReplyTo(map[string]string{"postgres": "COMMIT\x00", "mysql": "COMMIT", "redis": "apply"}[e.place.Kind])
		e.ok(c.Add(ctx, "k", 1))
		e.awaitHeld(relay, testenv.ToClient)
		if e.totals(map[string]int64{"k": total}); c.Stats().Pending != 1 {
			e.Fatalf("while the answer is held: %+v", c.Stats())
		}
	}
	holdAnswer(2)
	relay.Cut()
	e.ok(c.Flush(ctx))
	e.totals(map[string]int64{"k": 2})
	holdAnswer(3)
	short, cancel := context.WithTimeout(ctx, time.Millisecond)
	defer cancel()
	if left, ok := errors.AsType[*counter.CloseError](c.Close(short)); !ok || left.Unconfirmed["k"] != 1 {
		e.Fatalf("closing with no answer gave %v", left)
	}
	relay.Cut()

	// Then cuts fall anywhere in the flushes of a rollup.
	var tries int
	var took time.Duration
	r := e.rollup(intercept(ctx, far.store, func(apply func() error) error {
		start := time.Now()
		if tries++; tries%2 == 0 {
			defer time.AfterFunc(time.Duration(e.rand.Float64()*float64(took)), relay.Cut).Stop()
		} else {
			defer func() { took = time.Since(start) }()
		}
		return apply()
	}), rollup.Options{Dimensions: dimensions})
	events := queue(600)
	for i, event := range events {
		if e.ok(r.Add(ctx, event)); i%20 == 0 {
			e.ok(r.Flush(ctx))
		}
	}
	e.ok(r.Close(ctx))
	e.queryMatches(rollup.Query{By: "referrer"}, events)
}

// queue returns the same messages in every process.
func queue(n int) []rollup.Event {
	events := make([]rollup.Event, n)
	for i := range events {
		events[i] = rollup.Event{
			Time: noon.Add(time.Duration(i) * time.Second / 10), Amount: int64(i), Visitor: fmt.Sprint("v", i%700),
			Values: []string{fmt.Sprint("c", i%3), fmt.Sprint("r", i%11)},
		}
	}
	return events
}

const (
	queueLength = 2000
	consumerEnv = "HEATSINK_TEST_CONSUMER"
)

// consumer is the orders of a child process.
type consumer struct {
	Place place
	Name  string
	// It kills itself in this flush, after this share of the time that the one before took.
	Flush int
	After float64
}

func aKilledConsumerLosesNothing(e *env) {
	e.ok(e.close()) // Pebble admits one process
	for i, flush := range []int{3, 4, 3, 4, 3, 4, 0} {
		orders, err := json.Marshal(consumer{e.place, e.name, flush, (float64(i) + e.rand.Float64()) / 5})
		e.ok(err)
		child := exec.CommandContext(e.Context(), os.Args[0])
		child.Env = append(os.Environ(), consumerEnv+"="+string(orders), "GORACE=atexit_sleep_ms=0")
		out, err := child.CombinedOutput()
		if flush > 0 && fmt.Sprint(err) != "signal: killed" || flush == 0 && err != nil {
			e.Fatalf("consumer %d: %v\n%s", i, err, out)
		}
	}
	e.open()
	events, want := queue(queueLength), map[string]int64{}
	for _, event := range events {
		want["all"]++
		want[event.Values[1]] += event.Amount
	}
	e.totals(want)
	e.queryMatches(rollup.Query{}, events)
	e.queryMatches(rollup.Query{By: "referrer", Step: time.Minute}, events)
}

func TestMain(m *testing.M) {
	orders, isChild := os.LookupEnv(consumerEnv)
	if !isChild {
		os.Exit(m.Run())
	}
	var c consumer
	err := json.Unmarshal([]byte(orders), &c)
	if err == nil {
		err = c.run(context.Background())
	}
	if err != nil {
		fmt.Println(err)
		os.Exit(1)
	}
}

func (c consumer) run(ctx context.Context) error {
	h, err := c.Place.open(ctx)
	if err != nil {
		return err
	}
	var flushes atomic.Int64
	var took [2]time.Duration // by the counter's flushes and the rollup's, which alternate
	die := func() { _ = syscall.Kill(os.Getpid(), syscall.SIGKILL); select {} }
	store := intercept(ctx, h.store, func(apply func() error) error {
		n, start := flushes.Add(1), time.Now()
		if n == int64(c.Flush) {
			time.AfterFunc(time.Duration(c.After*float64(took[n%2])), die)
			defer die() // at the latest, with the flush stored and not confirmed
		}
		defer func() { took[n%2] = time.Since(start) }()
		return apply()
	})
	clicks, err1 := counter.New(ctx, store, c.Name, counter.Options{Consumer: "q", Interval: time.Hour})
	visits, err2 := rollup.New(ctx, store, c.Name, rollup.Options{Consumer: "q", Interval: time.Hour, Dimensions: dimensions})
	if err = errors.Join(err1, err2); err != nil {
		return err
	}
	events, from := queue(queueLength), max(clicks.NextOffset(), visits.NextOffset())
	for at := min(clicks.NextOffset(), visits.NextOffset()); at < queueLength && err == nil; at++ {
		e := events[at]
		err = errors.Join(clicks.AddAt(ctx, at, counter.Delta{Key: "all", N: 1}, counter.Delta{Key: e.Values[1], N: e.Amount}), visits.AddAt(ctx, at, e))
		if at > from && (at-from)%120 == 0 {
			err = errors.Join(err, clicks.Flush(ctx), visits.Flush(ctx))
		}
	}
	return errors.Join(err, clicks.Close(ctx), visits.Close(ctx), h.close())
}
