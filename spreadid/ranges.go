package spreadid

import (
	"fmt"
	"time"
)

// Splits returns the regions-1 IDs at which to split a table so that new IDs
// fall evenly into that many regions. Pass [ID.Key] of each to the store.
//
// A region gets a whole number of counter values, so the shares are exactly
// equal when regions is a power of two, and otherwise differ by one value.
func (l Layout) Splits(regions int) ([]ID, error) {
	if err := l.Validate(); err != nil {
		return nil, err
	}
	values := 1 << l.CounterBits
	if regions < 1 || regions > values {
		return nil, fmt.Errorf("spreadid: a counter of %d bits spreads over 1 to %d regions, not %d",
			l.CounterBits, values, regions)
	}
	splits := make([]ID, regions-1)
	for i := range splits {
		splits[i] = ID(i+1) * ID(values) / ID(regions) << (63 - l.CounterBits)
	}
	return splits, nil
}

// A Range is the IDs from First to Last, both included, as in SQL's BETWEEN.
type Range struct {
	First ID `json:"first"`
	Last  ID `json:"last"`
}

// Keys returns the range as a scan takes it: start is included and stop is not.
func (r Range) Keys() (start, stop []byte) {
	// Past the largest ID this wraps to a negative number, whose key still sorts last.
	return r.First.Key(), (r.Last + 1).Key()
}

// Ranges returns, in ascending order, the ranges that hold the IDs stamped at
// or after from and before to, widened to whole ticks. There is one for each
// value of the counter, or none if no ID can lie in the span.
func (l Layout) Ranges(from, to time.Time) []Range {
	first, end := max(l.tickAt(from), 0), min(l.tickFrom(to), l.ticks())
	if first >= end || !from.Before(to) {
		return nil
	}
	belowCounter := 63 - l.CounterBits
	belowTime := belowCounter - l.TimeBits
	ranges := make([]Range, 1<<l.CounterBits)
	for i := range ranges {
		lead := ID(i) << belowCounter
		ranges[i] = Range{First: lead | ID(first)<<belowTime, Last: lead | (ID(end)<<belowTime - 1)}
	}
	return ranges
}
