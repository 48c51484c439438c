package counter

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/tally"
)

const maxSplit = 256

// Options configure a [Counter]. The zero value gives the defaults.
type Options struct {
	// Interval is the time between flushes. The default is 100 ms. A flush starts
	// sooner if a caller waits for it, or the buffer is half full.
	Interval time.Duration
	// MaxDelay bounds what a crash can lose: no add is accepted while an older one
	// has been unflushed for this long. It is also the deadline of calls that wait
	// for a flush with none in their context. The default is Interval plus 30 s.
	MaxDelay time.Duration
	// MaxRows is how many different keys wait for the next flush, at most. The
	// default is 10,000 and the limit 100,000.
	MaxRows int

	// Threshold is the adds a second, in this process, that make a key hot. The default is 100.
	Threshold float64
	// Split is how many rows a hot key is spread over, up to 256. The default is 8,
	// and 1 turns splitting off. Processes need not agree on it.
	Split int

	// Consumer names the queue or partition whose offset [Counter.AddAt] stores, in up
	// to 128 bytes. The newest Counter with a name takes over from any other.
	Consumer string
	// Report is given the busiest keys and the writes that were saved. Give it the
	// root package's client, and `heatsink top` shows them.
	Report heat.Reporter
}

func (o Options) withDefaults() Options {
	o.Interval = cmp.Or(o.Interval, 100*time.Millisecond)
	o.MaxRows = cmp.Or(o.MaxRows, 10_000)
	o.Threshold = cmp.Or(o.Threshold, 100)
	o.Split = cmp.Or(o.Split, 8)
	return o
}

func (o Options) config(store *Store, name string) (tally.Config, error) {
	c := tally.Config{
		Store: store, Kind: "counter", Name: name,
		Consumer: o.Consumer, Interval: o.Interval, MaxDelay: o.MaxDelay, MaxRows: o.MaxRows, Report: o.Report,
	}
	errs := []error{c.Check()}
	if !(o.Threshold > 0) {
		errs = append(errs, fmt.Errorf("option Threshold must be above 0, not %v", o.Threshold))
	}
	if o.Split < 1 || o.Split > maxSplit {
		errs = append(errs, fmt.Errorf("option Split must be from 1 to %d, not %d", maxSplit, o.Split))
	}
	return c, errors.Join(errs...)
}
