// Package counter turns thousands of adds to one key into one write.
//
// Use it when transactions queue on the lock of a row that holds a count: clicks,
// likes, usage. Get a [Store] from an adapter: sqlitecounter (embedded),
// sqlcounter, rediscounter or tablecounter. A [Counter] sums adds in memory and
// flushes them together. A key that is hot is also split over several rows, so
// that many processes can flush at once.
//
// It promises:
//
//   - A flush is applied exactly once, even if its reply is lost.
//   - A crash loses no add that [Counter.AddWait] or [Counter.Flush] has confirmed.
//     Of the others it loses about an Interval's worth, and at most MaxDelay's.
//     A queue consumer that uses [Counter.AddAt] loses none and repeats none.
//   - Splitting starts and ends by itself, and never changes a total.
//   - Memory is bounded, and an add is kept or refused with an error, never dropped.
//   - Keys are data, whatever bytes they hold.
//
// Totals wrap as an int64 does. Everything here is safe for concurrent use.
package counter
