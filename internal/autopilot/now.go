package autopilot

import (
	"cmp"
	"fmt"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Now says how an incident's subject stands in the latest sample. Each node works that out
// for itself, since storing it would cost the fleet a write each second.
func (p *Policy) Now(in apiv1.Incident) apiv1.IncidentNow {
	return apiv1.IncidentNow{At: p.sample.At, Text: p.gauge(in).text}
}

// A standing is an incident's signal now, whether its trouble goes on, and the same in words.
type standing struct {
	value float64
	bad   bool
	text  string
}

func (p *Policy) gauge(in apiv1.Incident) standing {
	s, byCost := p.sample, in.Signal.Name == CostSignal
	switch in.Kind {
	case apiv1.IncidentOverload:
		return standing{text: p.inside(in.Subject).standing()}
	case apiv1.IncidentStore:
		return gaugeStore(s, in)
	case apiv1.IncidentHotKey:
		return gaugeKey(s, in)
	case apiv1.IncidentFlood:
		return gaugeTenant(s, in)
	case apiv1.IncidentSkew:
		k := p.skewOf(in.Subject, byCost)
		text := fmt.Sprintf("It takes %s requests a second, and the median of the others %s.",
			figure(k.load), figure(k.median))
		if byCost {
			text = takes("about", k.load)
		}
		return standing{k.load, k.load >= k.endsAt(), text}
	}
	a, raised := find(s.Alarms, func(a Alarm) bool { return a.trouble() == troubleOf(in) })
	value := *cmp.Or(a.Signal.Value, new(0.0))
	switch {
	case byCost && raised:
		return standing{value, true, takes("about", value)}
	case byCost:
		return standing{text: takes("under", in.Signal.Threshold)}
	case !raised:
		return standing{text: unseen}
	case a.Signal.Value == nil:
		return standing{bad: true, text: "It goes on."}
	}
	return standing{value, true, fmt.Sprintf("It goes on: %s is %s.", signalName(a.Signal), figure(value))}
}

const unseen = "This node does not see the trouble."

func takes(bound string, cost float64) string {
	return fmt.Sprintf("It takes %s %s of a shard's time.", bound, percent(cost))
}

func gaugeKey(s Sample, in apiv1.Incident) standing {
	k, hot := find(s.HotKeys, func(k Key) bool { return k.Name == in.Subject })
	if !hot {
		return standing{text: "The key is not hot."}
	}
	all, saved := k.Requests, k.Saved
	if in.Signal.Name == CostSignal {
		all, saved = k.Cost, k.CostSaved
	}
	text := fmt.Sprintf("It has %s requests a second, of which %s reach Redis.",
		figure(k.Requests), figure(max(0, k.Requests-k.Saved)))
	// A remedy leaves the key hot, and keeps it from Redis.
	return standing{all, !in.Action.InForce() || saved < enoughSaved*all, text}
}

func gaugeTenant(s Sample, in apiv1.Incident) standing {
	t, _ := find(s.Tenants, func(t Tenant) bool { return t.Name == in.Subject })
	value, text := t.Requests, figure(t.Requests)+" of its requests a second reach Redis."
	if t.Refused > 0 {
		text = fmt.Sprintf("%s of its requests a second reach Redis, and its cap refuses %s.",
			figure(t.Requests), figure(t.Refused))
	}
	switch in.Signal.Name {
	case CostSignal:
		value, text = t.Cost, takes("about", t.Cost)
	case waitSignal: // A cap always lowers the tenant's rate. Whether it helps shows in the shards.
		value = 0
		for _, shard := range s.Shards {
			value = max(value, shard.Wait)
		}
	}
	return standing{value, value > in.Signal.Threshold, text}
}

func gaugeStore(s Sample, in apiv1.Incident) standing {
	own, watched := find(s.Signals, func(s Signal) bool { return s.Store == in.Subject && s.Name == in.Signal.Name })
	sig, bad := find(s.Signals, func(sig Signal) bool { return covers(in, sig) })
	if !bad && !watched {
		return standing{text: unseen}
	}
	return standing{own.Value, bad, cmp.Or(sig, own).standing()}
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
