package throttler

import (
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/internal/throttler/pace"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// StoreOptions describe one store. They are plain data, so that a reload can
// tell which stores have changed.
type StoreOptions struct {
	Type    string   // one of package probe's types
	Primary *url.URL // may be nil
	Groups  map[string]Group
	// Signals are judged in this order. There must be at least one.
	Signals []Signal
	Apps    map[string]App
	Ignore  Ignore
	// SourceOptional judges a replica by what it has received, if its source has never answered.
	SourceOptional bool
	// OnOff turns pacing off: a check passes whenever its signals are healthy.
	OnOff bool
	// Timeout is the deadline of each probe. The default is one second.
	Timeout time.Duration
}

// Group is a set of replicas: those listed, and those found.
type Group struct {
	Replicas []*url.URL
	Discover inventory.Options
	// Login is the URL, but for its host, of the replicas that are found.
	Login *url.URL
	// MinReplicas is how many the group must have, and is at least 1.
	MinReplicas int
}

// Measure is what a signal reads.
type Measure uint8

// Lag and Heartbeat are in seconds; the others have their own units.
const (
	Lag Measure = iota
	Heartbeat
	Running
	Query
	Prometheus
)

// OnPrimary is the Group of a signal that is read on the primary or from Prometheus.
const OnPrimary = "primary"

// Signal is a figure that must stay at or under Max on every host of a group.
type Signal struct {
	Name    string
	Measure Measure
	Group   string
	Max     float64
	// Interval is the time between probes. The default depends on the measure.
	Interval time.Duration

	Query      string
	QueryIsLag bool // the query returns seconds of replication lag
	Prometheus *url.URL
	Heartbeat  probe.Heartbeat
}

func (s Signal) kind() pace.Kind {
	switch {
	case s.Measure == Lag:
		return pace.Lag
	case s.Measure == Heartbeat, s.QueryIsLag:
		return pace.Heartbeat
	}
	return pace.Load
}

// readsWriter reports whether the signal is read on whichever server is the primary.
func (s Signal) readsWriter() bool {
	return s.Measure == Heartbeat || s.Group == OnPrimary && s.Measure != Prometheus
}

func (s Signal) interval() time.Duration {
	switch {
	case s.Interval > 0:
		return s.Interval
	case s.Measure == Prometheus:
		return time.Second
	case s.kind() == pace.Load:
		return 250 * time.Millisecond
	}
	return 100 * time.Millisecond
}

// App says how one app's checks are judged. An app with none has all signals.
type App struct {
	Priority pace.Priority
	// Signals, if any, are the only ones that apply.
	Signals []string
	// Group, if set, leaves out the signals of the other groups.
	Group string
}

// Ignore says which hosts do not count.
type Ignore struct {
	// Hosts are left out if their address contains any of these.
	Hosts []string
	// HTTPCheck, if it has a port, lets a host withdraw itself.
	HTTPCheck inventory.HTTPCheck
	// Unreachable leaves out the replicas that accept no connection.
	Unreachable bool
	// Count is how many more replicas may be left out: first those that fail, then
	// the worst, if their value is over Above. One always remains.
	Count int
	Above float64
}
