package look

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/cost"
)

// A use is calls, and the seconds that they took over the whole look.
type use struct{ calls, running, carrying float64 }

func (u use) plus(v use) use {
	return use{u.calls + v.calls, u.running + v.running, u.carrying + v.carrying}
}

func (u use) seconds() float64 { return u.running + u.carrying }

// A sum is the use of a key or a client, and its costliest command.
type sum struct {
	use
	byCommand map[string]float64
}

func (s sum) command() (name string) {
	for _, other := range slices.Sorted(maps.Keys(s.byCommand)) {
		if name == "" || s.byCommand[other] > s.byCommand[name] {
			name = other
		}
	}
	return name
}

func addTo(sums map[string]sum, name, command string, u use) {
	s := sums[name]
	if s.byCommand == nil {
		s.byCommand = map[string]float64{}
	}
	s.use = s.plus(u)
	s.byCommand[command] += u.seconds()
	sums[name] = s
}

func carrying(calls, bytes float64) float64 {
	seconds, _ := cost.Carrying(heat.Load{Reads: calls, Bytes: bytes})
	return seconds
}

// divide shares out one command's time among its calls. Those in the slow log get what it says. The rest goes to the
// sampled ones, by the sizes of their keys. The stat is nil if it is not known.
func (w *watch) divide(name string, calls []call, stat *cost.Stat) map[call]use {
	cmd := w.command(name)
	var sampled, logged, loggedTime, weights float64
	weight := func(c call) float64 {
		each := cost.OfElements(10).Seconds()
		if cmd.Reach != command.Fixed {
			each += cost.OfElements(w.sizes[c.key].elements).Seconds()
		}
		return each * w.calls[c].sampled * w.calls[c].part
	}
	for _, c := range calls {
		t := w.calls[c]
		sampled, logged, loggedTime = sampled+t.sampled*t.part, logged+t.logged*t.part, loggedTime+t.loggedTime
		weights += weight(c)
	}
	standsFor := w.seconds() / max(w.sampler.watched.Seconds(), shortest.Seconds()) // how many calls one sample does
	if stat != nil && sampled > 0 {
		standsFor = float64(stat.Calls) / sampled
	}

	uses := map[call]use{}
	for _, c := range calls {
		t := w.calls[c]
		u := use{calls: max(t.logged, t.sampled*standsFor), running: t.loggedTime}
		likely := weight(c) * standsFor
		switch {
		case stat != nil && t.sampled > 0:
			share := max(stat.Time.Seconds()-loggedTime, 0) * weight(c) / weights
			// The key that took the time may have escaped the sample, and a small one must not get the blame.
			if _, sized := w.sizes[c.key]; cmd.Reach == command.Collection && (sized || t.sampled == 1) {
				const slowest = 10
				share = min(share, slowest*likely)
			}
			u.running += share
		case cmd.Reach == command.Collection && t.logged == 0:
			u.running = likely
		}
		if stat != nil && logged >= 0.9*float64(stat.Calls) {
			u.calls = t.logged
		}
		var bytes float64
		if name == "get" || name == "mget" {
			bytes = u.calls * float64(w.sizes[c.key].bytes)
		}
		u.carrying = carrying(u.calls*t.part, bytes)
		uses[c] = u
	}
	return uses
}

// ownCommands are those that the look sends. They are left out unless others must have sent them too.
const ownCommands = " auth client cluster hotkeys info monitor quit slowlog "

// weigh adds what was seen of the server to a report.
func (w *watch) weigh(r *Report) {
	var stats cost.Stats
	if w.sources["INFO"] {
		stats = cost.StatsOf(w.last.info).Since(cost.StatsOf(w.first.info))
	}
	byCommand := map[string][]call{}
	for name := range stats {
		byCommand[name] = nil
	}
	for c := range w.calls {
		byCommand[c.command] = append(byCommand[c.command], c)
	}

	seconds := w.seconds()
	keys, clients := map[string]sum{}, map[string]sum{}
	for name, calls := range byCommand {
		var stat *cost.Stat
		if known, ok := stats[name]; ok {
			stat = &known
		}
		uses := w.divide(name, calls, stat)
		var total use
		for _, u := range uses {
			total = total.plus(u)
		}
		if stat != nil {
			total.calls, total.running = float64(stat.Calls), stat.Time.Seconds()
			total.carrying = max(total.carrying, carrying(total.calls, 0))
		}
		if total.seconds() < seconds/100 && strings.Contains(ownCommands, " "+name+" ") {
			continue
		}
		r.Commands = append(r.Commands, Command{
			Command: apiv1.Printable(name), Server: w.name, Remedy: cost.Remedy(w.command(name)),
			Cost: total.seconds() / seconds, Calls: total.calls / seconds,
		})
		for c, u := range uses {
			if c.keyed {
				addTo(keys, c.key, name, u)
			}
			addTo(clients, c.client, name, u)
		}
		if len(uses) == 0 {
			w.blameListed(clients, name, total)
		}
	}
	w.addKeys(r, keys)
	w.addClients(r, clients)
	r.Servers = append(r.Servers, w.server())
}

// blameListed falls back on the clients whose last command this is.
func (w *watch) blameListed(clients map[string]sum, name string, total use) {
	senders := slices.DeleteFunc(slices.Clone(w.clients), func(c listedClient) bool {
		return c.idle || c.command != name
	})
	for _, c := range senders {
		addTo(clients, c.addr, name, use{running: total.seconds() / float64(len(senders))})
		w.sources["CLIENT LIST"] = true
	}
}

func (w *watch) addKeys(r *Report, keys map[string]sum) {
	for key, running := range w.tracked {
		s := keys[key]
		// HOTKEYS samples too, and may have missed calls that are in the slow log.
		s.running = max(s.running, running.Seconds())
		keys[key] = s
	}
	for key, s := range keys {
		k := Key{
			Key: apiv1.EscapeKey(key[:min(len(key), cost.SlowArgLimit)]), Truncated: len(key) > cost.SlowArgLimit,
			Server: w.name, Cost: s.seconds() / w.seconds(), Requests: s.calls / w.seconds(),
			Command: apiv1.Printable(s.command()), Elements: w.sizes[key].elements, Bytes: w.sizes[key].bytes,
		}
		switch cmd := w.command(s.command()); {
		case k.Command == "" || cmd.Reach == command.Fixed && cmd.Is(command.Read):
			k.Remedy = "If it is mostly read, cache it: heatsink serve, in front of Redis, does that by itself."
		case cmd.Reach == command.Fixed:
			k.Remedy = "Combine its writes, as heatsink serve does with increments, or split it into several keys."
		default:
			k.Remedy = cost.Remedy(cmd)
		}
		r.Keys = append(r.Keys, k)
	}
}

func (w *watch) addClients(r *Report, clients map[string]sum) {
	names := map[string]string{}
	for c, t := range w.calls {
		names[c.client] = cmp.Or(t.name, names[c.client])
	}
	for _, c := range w.clients {
		names[c.addr] = c.name
	}
	for addr, s := range clients {
		if !strings.Contains(addr, ":") { // A script's commands count for the client that ran it.
			continue
		}
		r.Clients = append(r.Clients, Client{
			Addr: apiv1.Printable(addr), Name: apiv1.Printable(names[addr]), Server: w.name,
			Cost: s.seconds() / w.seconds(), Command: apiv1.Printable(s.command()),
			Remedy: "Stop or slow the program at that address. CLIENT KILL ADDR " + apiv1.Printable(addr) +
				" cuts it off until it connects again.",
		})
	}
}

func (w *watch) server() Server {
	s := Server{Addr: w.name, Sources: slices.Sorted(maps.Keys(w.sources))}
	if work, known := w.work(); known {
		s.CPU, s.Requests = new(work/w.seconds()), new(w.gain("total_commands_processed")/w.seconds())
	}
	return s
}
