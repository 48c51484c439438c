package heat

import "time"

// Source is one user of a [Tracker] whose load is worth showing, such as a cache or a counter.
type Source struct {
	// Kind is the package, such as "shield". Name tells its uses apart, such as "links".
	// Sources of one Kind and Name are added up, over all processes.
	Kind, Name string
	// Summary returns the load up to now. It is called from another goroutine, and must not wait.
	// The source's total is that of its shards, so every [Access] should name one.
	Summary func(now time.Time) Summary
}

// Reporter shows the load of sources somewhere else. The root package's client
// is one, which sends it to a server for `heatsink top`.
type Reporter interface {
	// Report reports on s regularly until stop is called. Neither waits for a
	// network, and s is not used once stop has returned. Stop may be called twice.
	Report(s Source) (stop func())
}
