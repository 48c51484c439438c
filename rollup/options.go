package rollup

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
)

const (
	maxDimensions = 32
	maxBucket     = 366 * 24 * time.Hour
)

// Options configure a [Rollup]. The zero value counts only totals, by the minute.
type Options struct {
	// Dimensions name the ways to break events down, such as "country", up to 32.
	// Each is counted by itself. To cross two, name a third and join their values.
	Dimensions []string
	// Bucket is the finest step of time, in whole seconds. The default is a minute.
	// Buckets start at multiples of it in Unix time.
	Bucket time.Duration
	// MaxValues is how many values of one dimension get rows of their own, for each
	// key and bucket, in this process. The rest count as [Row.Other]. The default is 1,000.
	MaxValues int
	// MaxLate, if not 0, refuses events that are older than this, with [ErrLate].
	MaxLate time.Duration

	// Interval is the time between flushes. The default is 5 s. A flush starts
	// sooner if a caller waits for it, or the buffer is half full.
	Interval time.Duration
	// MaxDelay bounds what a crash can lose: no event is accepted while an older one
	// has been unflushed for this long. It is also the deadline of calls that wait
	// for a flush with none in their context. The default is Interval plus 30 s.
	MaxDelay time.Duration
	// MaxRows is how many rows wait for the next flush, at most. The default is
	// 50,000 and the limit 100,000.
	MaxRows int

	// Consumer names the queue or partition whose offset [Rollup.AddAt] stores, in up
	// to 128 bytes. The newest Rollup with a name takes over from any other.
	Consumer string
	// Report is given the busiest keys and the writes that were saved. Give it the
	// root package's client, and `heatsink top` shows them.
	Report heat.Reporter
}

func (o Options) withDefaults() Options {
	o.Dimensions = slices.Clone(o.Dimensions)
	o.Bucket = cmp.Or(o.Bucket, time.Minute)
	o.MaxValues = cmp.Or(o.MaxValues, 1000)
	o.Interval = cmp.Or(o.Interval, 5*time.Second)
	o.MaxRows = cmp.Or(o.MaxRows, 50_000)
	return o
}

func (o Options) config(store *counter.Store, name string) (tally.Config, error) {
	c := tally.Config{
		Store: store, Kind: "rollup", Name: name,
		Consumer: o.Consumer, Interval: o.Interval, MaxDelay: o.MaxDelay, MaxRows: o.MaxRows, Report: o.Report,
	}
	errs := []error{c.Check()}
	if len(o.Dimensions) > maxDimensions {
		errs = append(errs, fmt.Errorf("option Dimensions has %d names; the limit is %d",
			len(o.Dimensions), maxDimensions))
	}
	for i, d := range o.Dimensions[:min(len(o.Dimensions), maxDimensions)] {
		errs = append(errs, tally.CheckName("a dimension", d))
		if slices.Contains(o.Dimensions[:i], d) {
			errs = append(errs, fmt.Errorf("option Dimensions repeats %.80q", d))
		}
	}
	if o.Bucket < time.Second || o.Bucket > maxBucket || o.Bucket%time.Second != 0 {
		errs = append(errs, fmt.Errorf("option Bucket must be whole seconds, from one to a year, not %v", o.Bucket))
	}
	if o.MaxValues < 1 || o.MaxValues > maxRemembered {
		errs = append(errs, fmt.Errorf("option MaxValues must be from 1 to %d, not %d", maxRemembered, o.MaxValues))
	}
	if o.MaxLate < 0 {
		errs = append(errs, fmt.Errorf("option MaxLate cannot be %v", o.MaxLate))
	}
	return c, errors.Join(errs...)
}
