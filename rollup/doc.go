// Package rollup turns a stream of events into counts, sums and unique visitors,
// by time and by the dimensions that you name.
//
// Use it when each raw event would otherwise become a dozen counter writes: one
// for the country, one for the referrer, and so on. A [Rollup] aggregates in
// memory, and flushes regularly to any store of package counter.
//
// It promises:
//
//   - Counts and sums are exact: a flush is applied once, even if its reply is lost.
//   - Visitors have a standard error of 0.81%, and one who comes back in another
//     bucket or through another process counts once. Their sketches are Redis's
//     HyperLogLogs, and small while visitors are few.
//   - A crash loses about an Interval's worth of events, and at most MaxDelay's.
//     A queue consumer that uses [Rollup.AddAt] loses none and repeats none.
//   - A late event counts in the bucket of its own time.
//   - Memory and the values of a dimension are bounded. Values that overflow count
//     in one row, so each dimension adds up to the total.
//   - An event is kept or refused with an error, never dropped. Keys and values
//     are data, whatever bytes they hold.
//
// Errors wrap those of package counter. Everything here is safe for concurrent use.
package rollup
