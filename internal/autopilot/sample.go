package autopilot

import (
	"context"
	"fmt"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/sqlwatch"
	"github.com/heatsink/heatsink/jobs"
)

// A Source gives evidence. Measure is called once a second, on one goroutine, after the sources that are before it.
// It adds what it knows of the whole fleet, since any node may be the one that decides.
type Source interface {
	Measure(context.Context, *Sample)
}

// Sample is the whole fleet's last second. Rates are a second.
type Sample struct {
	At      time.Time `json:"at"`
	Shards  []Shard   `json:"shards,omitempty"`
	HotKeys []Key     `json:"hot_keys,omitempty"` // the hottest first
	Tenants []Tenant  `json:"tenants,omitempty"`
	Jobs    []Jobs    `json:"jobs,omitempty"`
	Signals []Signal  `json:"signals,omitempty"`
	Alarms  []Alarm   `json:"alarms,omitempty"`
	// Stores has the latest second of each store whose sessions are watched.
	Stores []sqlwatch.Second `json:"stores,omitempty"`
	Limits []Limit           `json:"limits,omitempty"`
	// Matched counts what each intervention has acted on, by its ID.
	Matched map[string]int64 `json:"matched,omitempty"`

	// Leads tells sources that this node decides, and Wary that a store is in trouble or near it.
	// Evidence that is costly to gather need be fresh only then.
	Leads bool `json:"-"`
	Wary  bool `json:"-"`
}

// An Alarm is trouble that its source has judged for itself, so a new kind of evidence needs no change here. It opens
// an incident once it has been in a few samples in a row, and the incident ends some time after it has gone.
type Alarm struct {
	Kind     string               `json:"kind"` // one of apiv1.IncidentKinds
	Subject  string               `json:"subject"`
	Summary  string               `json:"summary"`
	Signal   apiv1.IncidentSignal `json:"signal"`
	Evidence []string             `json:"evidence,omitempty"`
	Culprit  apiv1.Culprit        `json:"culprit,omitzero"`
	Remedy   *Remedy              `json:"-"` // needs a culprit
}

func (a Alarm) trouble() trouble { return trouble{kind: a.Kind, subject: a.Subject} }

// Shard is the traffic that reaches one Redis primary.
type Shard struct {
	Name     string  `json:"name"`
	Requests float64 `json:"requests"`
	Bytes    float64 `json:"bytes"`
	// Wait is how many seconds the shard needs for the requests that this node has queued for it.
	Wait float64 `json:"wait,omitempty"`
	// Cost is the share of the shard's time that the traffic takes.
	Cost float64 `json:"cost,omitempty"`
}

// Key is a hot key.
type Key struct {
	Name     string  `json:"name"`
	Shard    string  `json:"shard"`
	Requests float64 `json:"requests"`
	Saved    float64 `json:"saved"` // requests that never reach Redis
	// Threshold is the rate that makes a key hot.
	Threshold float64 `json:"threshold"`
	// Actions says what the proxy does about it, or why it does nothing.
	Actions []string `json:"actions,omitempty"`
	// Cost is a share of the shard's time, which includes CostSaved.
	Cost      float64 `json:"cost,omitempty"`
	CostSaved float64 `json:"cost_saved,omitempty"`
}

// Tenant is the requests of one tenant that reach Redis. With no name, it is all that are not listed.
type Tenant struct {
	Name     string  `json:"name"`
	Requests float64 `json:"requests"`
	Refused  float64 `json:"refused,omitempty"` // by its cap
	// Shard is one of which it takes a Share of a half or more, if there is one.
	Shard string  `json:"shard,omitempty"`
	Share float64 `json:"share,omitempty"`
	// Cost is the largest share of a shard's time that it takes. It has over half the cost of CostlyShard, if of any.
	Cost        float64 `json:"cost,omitempty"`
	CostlyShard string  `json:"costly_shard,omitempty"`
}

// Jobs is one class for one tenant. With no tenant, it is those of the class that are not listed.
type Jobs struct {
	Class    string  `json:"class"`
	Tenant   string  `json:"tenant,omitempty"`
	Store    string  `json:"store,omitempty"` // the tenant's, if the directory names one
	Enqueued float64 `json:"enqueued,omitempty"`
	Started  float64 `json:"started,omitempty"`
	Running  float64 `json:"running,omitempty"` // as of the workers' last heartbeats
	Waiting  float64 `json:"waiting,omitempty"` // for a worker
}

// Limit is a limit on jobs that is in force. Only an adaptive one has more than its rule.
type Limit struct {
	jobs.Rule
	Pace Pace `json:"pace,omitzero"`
	// Held is how many of its jobs are parked, and Oldest for how long the first has been.
	Held   int64         `json:"held,omitempty"`
	Oldest time.Duration `json:"oldest,omitempty"`
	// Unknown says that they could not be counted.
	Unknown bool `json:"unknown,omitempty"`
}

// A Pace is what an adaptive limit allows for now: a rate, and for long jobs a concurrency too.
type Pace = jobengine.Pace

// PaceText words a pace, and is empty for none.
func PaceText(p Pace) string {
	switch {
	case p.Concurrency > 0:
		return fmt.Sprint(p.Concurrency, " at a time")
	case p.Rate >= 1:
		return figure(p.Rate) + " a second"
	case p.Rate > 0:
		return figure(60*p.Rate) + " a minute"
	}
	return ""
}

// A Pacer is a source that enforces adaptive limits.
type Pacer interface {
	SetPace(ctx context.Context, rule string, pace Pace) error
}

// Signal is one figure that a store is judged by.
type Signal struct {
	Store     string  `json:"store"`
	Name      string  `json:"name"`
	Lag       bool    `json:"lag,omitempty"`
	Value     float64 `json:"value"`
	Threshold float64 `json:"threshold"`
	Host      string  `json:"host,omitempty"`
	Error     string  `json:"error,omitempty"` // why there is no value
}

// Over reports whether the signal is known to be over its threshold.
func (s Signal) Over() bool { return s.Error == "" && s.Value > s.Threshold }

func (s Signal) bad() bool { return s.Over() || s.Error != "" }

// find returns the first element that fits.
func find[T any](list []T, fits func(T) bool) (found T, ok bool) {
	for _, element := range list {
		if fits(element) {
			return element, true
		}
	}
	return found, false
}
