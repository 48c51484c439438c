package apiv1

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The kinds of intervention of the throttler.
const (
	KindDeny     = "deny"      // the target is APP or APP/STORE; the param "ratio" is the share of checks refused
	KindSkipHost = "skip-host" // the target is HOST or HOST:PORT
)

// MaxAppName is the length in bytes of the longest app name.
const MaxAppName = 128

// CheckAppName says what is wrong with an app's name, if anything.
func CheckAppName(name string) error {
	switch {
	case name == "":
		return errors.New("no app indicated")
	case len(name) > MaxAppName:
		return fmt.Errorf("the app's name has %d bytes, over the limit of %d", len(name), MaxAppName)
	case !utf8.ValidString(name) || strings.Contains(name, "/") || strings.ContainsFunc(name, unicode.IsControl):
		return errors.New("an app's name must be text with no / or control character")
	}
	return nil
}

// Verdict is the answer to one check.
type Verdict struct {
	OK          bool    `json:"ok"`
	Outcome     string  `json:"outcome" enum:"ok,paced,exceeded,unknown,denied,yielding"`
	Reason      string  `json:"reason,omitempty" doc:"Why not, for people."`
	Signal      string  `json:"signal,omitempty" doc:"The signal that decided."`
	Host        string  `json:"host,omitempty" doc:"Its worst host."`
	Value       float64 `json:"value"`
	Threshold   float64 `json:"threshold"`
	WaitSeconds float64 `json:"wait_seconds,omitempty" doc:"How long to wait before checking again."`
}

// Stores lists what the throttler watches, by name.
type Stores struct {
	Stores []Store `json:"stores"`
}

// Store is a database that the throttler watches.
type Store struct {
	Name      string    `json:"name"`
	Type      string    `json:"type" enum:"mysql,postgres,redis"`
	State     string    `json:"state" enum:"ok,paced,exceeded,unknown" doc:"The worst of its signals."`
	HealthyAt time.Time `json:"healthy_at,omitzero" required:"false" doc:"When every signal was last under its threshold."`
	Signals   []Signal  `json:"signals"`
	Apps      []App     `json:"apps" doc:"Those that checked lately, on any node."`
	Partial   string    `json:"partial,omitempty" doc:"Why the apps are not those of the whole fleet, or are old."`
}

// Signal is one figure that a store is judged by.
type Signal struct {
	Name       string     `json:"name"`
	Lag        bool       `json:"lag" doc:"Whether the value is seconds of replication lag."`
	State      string     `json:"state" enum:"ok,paced,exceeded,unknown"`
	Value      *float64   `json:"value" doc:"Null if unknown."`
	Threshold  float64    `json:"threshold"`
	Host       string     `json:"host,omitempty" doc:"The worst host."`
	Error      string     `json:"error,omitempty" doc:"Why the value is unknown."`
	Warning    string     `json:"warning,omitempty" doc:"Why the list of hosts may be out of date."`
	Rate       float64    `json:"rate,omitempty" doc:"While paced, the checks a second that this node admits."`
	NoReplicas bool       `json:"no_replicas,omitempty" doc:"It is unknown only because the store has never been seen with a replica, which is no fault."`
	History    []*float64 `json:"history" doc:"The peak of each of the last 60 seconds, oldest first; null if unknown."`
	Hosts      []Host     `json:"hosts"`
}

// Host is one host's part in a signal.
type Host struct {
	Addr       string   `json:"addr"`
	Value      *float64 `json:"value" doc:"Null if unknown."`
	AgeSeconds float64  `json:"age_seconds" doc:"Of the latest sample."`
	Error      string   `json:"error,omitempty"`
	Ignored    string   `json:"ignored,omitempty" enum:"skipped,withdrawn,unreachable,tolerated,replaced" doc:"Why it does not count, if it does not."`
}

// App is a caller of checks on one store.
type App struct {
	Name           string  `json:"name"`
	Admitted       float64 `json:"admitted" doc:"Checks a second."`
	Refused        float64 `json:"refused" doc:"Checks a second."`
	WaitingSeconds float64 `json:"waiting_seconds,omitempty" doc:"For how long it has kept being refused."`
	Reason         string  `json:"reason,omitempty" doc:"Of its latest refusal, while it waits."`
}
