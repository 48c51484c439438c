// Package spreadid makes 64-bit IDs that spread writes over an ordered store.
//
// Use it where an ID is a row key and you would otherwise take it from a
// sequence or a Snowflake generator. Those IDs grow with time, so every insert
// goes to the last region. These begin with a cyclic counter instead:
//
//	0 | counter | time | machine | sequence | meta
//
// The counter starts at random, never resets with the clock, and is stored with
// its bits mirrored, so consecutive IDs go to different regions however slowly
// they are made. [Layout.Splits] gives the split points for a new table, and
// [Layout.Ranges] the ranges that hold a span of time.
//
// # Uniqueness
//
// A [Generator] stamps only times that its [Source] has reserved for it, and a
// Source never reserves the same time for the same machine ID twice. So IDs do
// not repeat when a clock steps, a process pauses or crashes, or a lease runs
// out. This holds among generators that share one [Layout] and either lease
// from one pool or have distinct [Fixed] machine IDs.
//
// While the clock is behind a time already reserved, IDs carry that later time.
// Set [Options.MaxAhead] to get an error instead.
//
// IDs are not secret, and they do not sort by time.
package spreadid
