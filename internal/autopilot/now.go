package autopilot

import (
	"fmt"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Now says how an incident's subject stands in the latest sample. Each node works that out
// for itself, since storing it would cost the fleet a write each second.
func (p *Policy) Now(in apiv1.Incident) apiv1.IncidentNow {
	if in.Kind == apiv1.IncidentOverload {
		return apiv1.IncidentNow{At: p.sample.At, Text: p.inside(in.Subject).standing()}
	}
	return apiv1.IncidentNow{At: p.sample.At, Text: standing(p.sample, in)}
}

func standing(s Sample, in apiv1.Incident) string {
	if in.Signal.Name == CostSignal && in.Kind != apiv1.IncidentHotKey {
		return costStanding(s, in)
	}
	switch in.Kind {
	case apiv1.IncidentHotKey:
		k, hot := find(s.HotKeys, func(k Key) bool { return k.Name == in.Subject })
		if !hot {
			return "The key is not hot."
		}
		return fmt.Sprintf("It has %s requests a second, of which %s reach Redis.",
			figure(k.Requests), figure(max(0, k.Requests-k.Saved)))
	case apiv1.IncidentSkew:
		load, median := skew(s.Shards, in.Subject)
		return fmt.Sprintf("It takes %s requests a second, and the median of the others %s.",
			figure(load), figure(median))
	case apiv1.IncidentFlood:
		t, _ := find(s.Tenants, func(t Tenant) bool { return t.Name == in.Subject })
		if t.Refused > 0 {
			return fmt.Sprintf("%s of its requests a second reach Redis, and its cap refuses %s.",
				figure(t.Requests), figure(t.Refused))
		}
		return figure(t.Requests) + " of its requests a second reach Redis."
	case apiv1.IncidentStore:
		sig, watched := find(s.Signals, func(sig Signal) bool { return covers(in, sig) })
		if !watched {
			own := func(sig Signal) bool { return sig.Store == in.Subject && sig.Name == in.Signal.Name }
			sig, watched = find(s.Signals, own)
		}
		if watched {
			return sig.standing()
		}
	}
	a, raised := find(s.Alarms, func(a Alarm) bool { return a.trouble() == troubleOf(in) })
	switch {
	case !raised:
		return "This node does not see the trouble."
	case a.Signal.Value == nil:
		return "It goes on."
	}
	return fmt.Sprintf("It goes on: %s is %s.", signalName(a.Signal), figure(*a.Signal.Value))
}

func (s Signal) standing() string {
	if s.Error != "" {
		return fmt.Sprintf("Its %s cannot be read.", s.Name)
	}
	return fmt.Sprintf("Its %s is %s%s, against a threshold of %g%[3]s.",
		s.Name, figure(s.Value), s.unit(), s.Threshold)
}

func (s Signal) unit() string {
	if s.Lag {
		return "s"
	}
	return ""
}

// signalName words the names that Heatsink makes up.
func signalName(s apiv1.IncidentSignal) string {
	switch s.Name {
	case waitSignal:
		return "the shard's wait in seconds"
	case queueWaitSignal:
		return "the others' wait in seconds"
	case "requests":
		return "the rate of requests"
	}
	return s.Name
}
