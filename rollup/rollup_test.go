package rollup_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally/tallytest"
	"github.com/heatsink/heatsink/rollup"
)

// rig is a rollup by referrer on a store in memory, in a test that owns time.
type rig struct {
	*testing.T
	*rollup.Rollup
	store *tallytest.Memory
}

func withRollup(t *testing.T, opts rollup.Options, test func(ctx context.Context, r rig)) {
	synctest.Test(t, func(t *testing.T) {
		store, memory := tallytest.New()
		opts.Dimensions = []string{"referrer"}
		r, err := rollup.New(t.Context(), store, "test", opts)
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = r.Close(t.Context()) }()
		test(t.Context(), rig{t, r, memory})
	})
}

func (r rig) add(at time.Time, referrers ...string) {
	r.Helper()
	for _, referrer := range referrers {
		if err := r.Add(r.Context(), rollup.Event{Time: at, Values: []string{referrer}}); err != nil {
			r.Fatal(err)
		}
	}
}

func (r rig) shows(q rollup.Query, want string) {
	r.Helper()
	flushed := r.Flush(r.Context())
	rows, err := r.Query(r.Context(), q)
	var got []string
	for _, row := range rows {
		label := fmt.Sprintf("%q", row.Value)
		if row.Other {
			label += "(other)"
		} else if q.Step > 0 {
			label = row.Start.Format("15:04")
		}
		got = append(got, fmt.Sprint(label, "=", row.Count))
	}
	err = errors.Join(flushed, err)
	if strings.Join(got, " ") != want || err != nil {
		r.Errorf("got %s, %v; want %s", got, err, want)
	}
}

func names(t *testing.T, err error, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("the error does not name %q: %v", want, err)
		}
	}
}

func TestEveryInvalidOptionIsNamed(t *testing.T) {
	_, err := rollup.New(t.Context(), nil, "", rollup.Options{
		Dimensions: []string{"a", "a", "b;"}, Bucket: 1500 * time.Millisecond, MaxValues: -1, MaxLate: -1,
		Interval: time.Minute, MaxDelay: time.Second, MaxRows: -1,
	})
	names(t, err, "no store", "the name", `repeats "a"`, `"b;"`, "Bucket", "MaxValues", "MaxLate", "MaxDelay",
		"MaxRows")
}

func TestBadEventsAndQueriesAreRefused(t *testing.T) {
	withRollup(t, rollup.Options{Consumer: "q"}, func(ctx context.Context, r rig) {
		one, now := []string{"x"}, time.Now()
		for want, e := range map[string]rollup.Event{
			"0 values for":   {},
			"513 bytes":      {Values: one, Key: strings.Repeat("k", 513)},
			"1970-01-01":     {Values: one, Time: time.Unix(0, 0)},
			"1969-12-31":     {Values: one, Time: time.Unix(-3600, 0)},
			"a day from now": {Values: one, Time: time.Unix(now.UnixMilli(), 0)},
		} {
			names(r.T, r.AddAt(ctx, 0, rollup.Event{Values: one}, e), want)
		}
		r.shows(rollup.Query{}, "")
		_, err := r.Query(ctx, rollup.Query{By: "country", Step: 90 * time.Second, From: now, To: now.Add(-1)})
		names(r.T, r.Trim(ctx, time.Unix(now.UnixMilli(), 0)), "a day from now")
		names(r.T, err, `no dimension "country"`, "Step", "after its To")
	})
}

func TestValuesOverflowIntoOneRow(t *testing.T) {
	withRollup(t, rollup.Options{MaxValues: 3, Bucket: time.Hour}, func(_ context.Context, r rig) {
		r.add(time.Time{}, strings.Repeat("x", 257), "a", "\x00", "", "d", "a")
		r.shows(rollup.Query{By: "referrer"}, `"a"=2 ""=1 "\x00"=1 ""(other)=2`)
		time.Sleep(50 * time.Minute) // the bound holds from flush to flush
		r.add(time.Time{}, "e", "d", "a")
		r.shows(rollup.Query{By: "referrer"}, `"a"=3 ""=1 "\x00"=1 ""(other)=4`)
		r.shows(rollup.Query{}, `""=9`)
		time.Sleep(10 * time.Minute)
		r.add(time.Time{}, "d")
		r.shows(rollup.Query{By: "referrer", From: time.Now()}, `"d"=1`)
		if n := r.Stats().Overflowed; n != 4 {
			r.Errorf("%d overflowed, want 4", n)
		}
	})
}

func TestLateEventsCountInTheirOwnBucket(t *testing.T) {
	withRollup(t, rollup.Options{MaxLate: time.Hour}, func(ctx context.Context, r rig) {
		midnight := time.Now()
		r.add(time.Time{}, "a")
		time.Sleep(time.Hour)
		r.add(midnight, "a")
		r.add(midnight.Add(61*time.Second).In(time.FixedZone("east", 19_800)), "a")
		if err := r.Add(ctx, rollup.Event{Time: midnight.Add(-1), Values: []string{"a"}}); !errors.Is(err,
			rollup.ErrLate) || r.Stats().Late != 1 {
			r.Errorf("got %v and %+v", err, r.Stats())
		}
		r.shows(rollup.Query{Step: time.Minute}, "00:00=2 00:01=1")
		r.shows(rollup.Query{From: midnight.Add(time.Second), To: midnight.Add(time.Second)}, "")
		r.shows(rollup.Query{From: time.Date(1900, 1, 1, 0, 30, 0, 0, time.UTC),
			To: time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), Step: time.Hour}, "23:30=3")
	})
}

func TestARepeatIsSkippedHoweverLate(t *testing.T) {
	withRollup(t, rollup.Options{MaxLate: time.Hour, Consumer: "q"}, func(ctx context.Context, r rig) {
		e := rollup.Event{Time: time.Now(), Values: []string{"a"}}
		first := r.AddAt(ctx, 0, e)
		time.Sleep(2 * time.Hour)
		if err := errors.Join(first, r.AddAt(ctx, 0, e)); err != nil || r.Stats().Repeats != 1 || r.Stats().Late != 0 {
			r.Errorf("got %v and %+v", err, r.Stats())
		}
		r.shows(rollup.Query{}, `""=1`)
	})
}

func TestAnOutageRefusesEventsAndCloseCountsTheRest(t *testing.T) {
	withRollup(t, rollup.Options{MaxRows: 20}, func(ctx context.Context, r rig) {
		r.store.Set(tallytest.Down)
		var err error
		for i := 0; err == nil && i < 100; i++ {
			err = r.Add(ctx, rollup.Event{Key: fmt.Sprint(i), Values: []string{"a"}})
		}
		if !errors.Is(err, counter.ErrBacklog) || r.Stats().Events > 20 {
			r.Errorf("got %v and %+v", err, r.Stats())
		}
		names(r.T, r.Close(ctx), fmt.Sprint(r.Stats().Events, " adds not stored"), "connection refused")
	})
}

func TestSavingsAreReported(t *testing.T) {
	reporter := tallytest.Reporter{}
	withRollup(t, rollup.Options{Report: reporter}, func(_ context.Context, r rig) {
		r.add(time.Time{}, "a", "a", "b", "a", "b")
		if s := reporter["rollup test"].Summary(time.Now()); len(s.Shards) != 1 ||
			s.Shards[0].Load != (heat.Load{Writes: 10, Saved: 7}) {
			r.Errorf("got %+v", s)
		}
	})
}
