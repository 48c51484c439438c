package throttler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/refusal"
	"github.com/heatsink/heatsink/internal/throttler/pace"
)

// Request is one check.
type Request struct {
	App, Store string
	// Type, if set, must be the store's.
	Type string
	// From is the caller's address, for the list of recent callers.
	From string
	// Low lowers the app's priority for this check.
	Low bool
	// Read asks only how the store is. It is not paced and counts as no work.
	Read bool
	// MaxLag, if positive, makes a read check judge lag alone, against this.
	MaxLag float64
}

// Outcome is what a check comes to. From Paced to Unknown, each is worse than the last.
type Outcome uint8

// The outcomes.
const (
	OK       Outcome = iota
	Paced            // healthy, but it is not the app's turn
	Exceeded         // a signal is over its threshold
	Unknown          // a signal cannot be read
	Denied           // by an intervention
	Yielding         // low priority, while others are being refused
	outcomes
)

func (o Outcome) String() string {
	return [...]string{"ok", "paced", "exceeded", "unknown", "denied", "yielding"}[o]
}

// Verdict is the answer to a check. Signal, Host, Value and Threshold are those
// of the signal that decided or, if none refused, of the first.
type Verdict struct {
	Outcome          Outcome
	Signal, Host     string
	Value, Threshold float64
	// Failure is why the signal cannot be read.
	Failure error
	// Wait is how long a refused caller should wait before it checks again.
	Wait time.Duration
}

// Reason explains a refusal to people.
func (v Verdict) Reason() string {
	where := v.Signal
	if v.Host != "" {
		where += " on " + v.Host
	}
	switch v.Outcome {
	case Paced:
		return fmt.Sprintf("paced to hold %s under %s; it is %s", where, figure(v.Threshold), figure(v.Value))
	case Exceeded:
		return fmt.Sprintf("%s is %s, over %s", where, figure(v.Value), figure(v.Threshold))
	case Unknown:
		return fmt.Sprintf("%s is unknown: %v", where, v.Failure)
	case Denied:
		return "the app is denied; `heatsink active` shows by whom"
	case Yielding:
		return "low priority waits while other apps are refused"
	}
	return ""
}

func figure(value float64) string {
	return strings.TrimSuffix(strings.TrimRight(fmt.Sprintf("%.3f", value), "0"), ".")
}

// ErrNoStore is matched by the error of a check on a store that is not configured.
const ErrNoStore = refusal.Kind("there is no store")

func (t *Throttler) noSuchStore(name string) error {
	return ErrNoStore.Of(refusal.NoSuch("store", name, t.Names()))
}

const (
	// yieldFor is how long low priority waits after another app was stopped.
	yieldFor = time.Second
	// Waits are short, since lag falls all at once when a backlog ends.
	shortWait, longWait = 250 * time.Millisecond, time.Second
)

// Check answers a request at once. It fails only for a bad app name or with [ErrNoStore].
func (t *Throttler) Check(req Request) (Verdict, error) {
	if err := apiv1.CheckAppName(req.App); err != nil {
		return Verdict{}, err
	}
	denied := t.rules.Load().denies(req.App, req.Store)
	s := (*t.stores.Load())[req.Store]
	switch {
	case s != nil && (req.Type == "" || req.Type == s.options.Type):
		return s.check(time.Now(), req, denied), nil
	case denied:
		return Verdict{Outcome: Denied, Wait: longWait}, nil
	case s != nil:
		return Verdict{}, fmt.Errorf("%w %q of type %.20q; its type is %s",
			ErrNoStore, req.Store, req.Type, s.options.Type)
	}
	return Verdict{}, t.noSuchStore(req.Store)
}

// Health returns a store's worst signal, as OK, Exceeded or Unknown, and its
// highest known lag. It is no check: nothing is denied, paced or counted. It
// fails only with [ErrNoStore].
func (t *Throttler) Health(store string) (v Verdict, lag time.Duration, err error) {
	s := (*t.stores.Load())[store]
	if s == nil {
		return Verdict{}, 0, t.noSuchStore(store)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	for i, sig := range s.signals {
		next := sig.judge(now, Request{})
		if i == 0 || next.Outcome > v.Outcome {
			v = next
		}
		if sig.isLag() {
			lag = max(lag, time.Duration(min(next.Value, math.MaxInt32)*float64(time.Second)))
		}
	}
	return v, lag, nil
}

func (s *store) check(now time.Time, req Request, denied bool) Verdict {
	signals, ok := s.signalsOf[req.App]
	if !ok {
		signals = s.signals
	}
	if req.Read && req.MaxLag > 0 && slices.ContainsFunc(signals, (*signal).isLag) {
		signals = slices.DeleteFunc(slices.Clone(signals), func(sig *signal) bool { return !sig.isLag() })
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	app := s.apps.find(now, req.App, req.From)
	caller := pace.Caller{App: app.name, Priority: s.options.Apps[req.App].Priority}
	if req.Low {
		caller.Priority = pace.Low
	}
	paced := !req.Read && !denied

	var verdict Verdict
	yield := false
	for i, sig := range signals {
		v := sig.judge(now, req)
		if paced && sig.pacer != nil {
			wait := sig.pacer.Ask(caller)
			if wait > 0 && v.Outcome == OK {
				v.Outcome, v.Wait = Paced, wait
			}
		}
		if caller.Priority == pace.Low {
			yield = yield || now.Sub(sig.stoppedAt) < yieldFor
		} else if paced && v.Outcome == Exceeded {
			sig.stoppedAt = now
		}
		if i == 0 || v.Outcome > verdict.Outcome {
			verdict = v
		}
	}

	switch {
	case denied:
		verdict.Outcome, verdict.Wait = Denied, longWait
	case yield:
		verdict.Outcome, verdict.Wait = Yielding, yieldFor
	case paced && verdict.Outcome == OK:
		for _, sig := range signals {
			if sig.pacer != nil {
				sig.pacer.Admit(caller)
			}
		}
	}
	app.record(now, verdict)
	return verdict
}

func (sig *signal) judge(now time.Time, req Request) Verdict {
	v := Verdict{Signal: sig.Name, Host: sig.state.host, Threshold: sig.Max}
	v.Value, v.Failure = sig.state.at(now)
	if req.Read && req.MaxLag > 0 {
		v.Threshold = req.MaxLag
	}
	switch {
	case v.Failure == nil && sig.state.atLeast && v.Value <= v.Threshold:
		v.Outcome, v.Value, v.Failure, v.Wait = Unknown, 0, errMeasuring, shortWait
	case errors.Is(v.Failure, errMeasuring):
		v.Outcome, v.Wait = Unknown, shortWait
	case v.Failure != nil:
		v.Outcome, v.Wait = Unknown, longWait
	case v.Value > 2*v.Threshold:
		v.Outcome, v.Wait = Exceeded, longWait
	case v.Value > v.Threshold:
		v.Outcome, v.Wait = Exceeded, shortWait
	}
	return v
}
