package analyze

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/cost"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// MONITOR does not say how long a command ran. But Redis runs one at a time and stamps each as it ends, so a command
// took no longer than the gap before its line. If that gap is long every time, while other clients' commands come
// thick and fast, the command made it. A script is stamped as it begins, so its gap is the one after it.

// A weighing finds the commands of a MONITOR log that may be costly.
type weighing struct {
	first, last int64
	shapes      map[shapeName]*shape
	// By client: its lines, and the gaps before them.
	lines, gaps map[string]int64
	script      *shape // that is running
	scriptAt    int64
}

type shapeName struct{ command, key string }

// A shape is the calls of one command that can be slow, on one key.
type shape struct {
	shapeName
	cmd     *command.Info
	reach   command.Reach
	clients []string // the first few
	calls   int64
	gaps    int64         // how many of them have one
	least   time.Duration // of those
}

const (
	maxShapes, maxClients = 20_000, 10_000
	// A shape is judged from this many calls, and stands out from this share of the time.
	fewestCalls, costlyShare = 3, 0.05
	shortGap                 = 500 * time.Microsecond
)

func (s *shape) addGap(gap int64) {
	if s.gaps == 0 || time.Duration(gap) < s.least {
		s.least = time.Duration(gap)
	}
	s.gaps++
}

func (w *weighing) add(at int64, m resp.MonitorLine, cmd *command.Info) {
	if w.shapes == nil {
		*w = weighing{
			first: at, last: at, shapes: map[shapeName]*shape{}, lines: map[string]int64{}, gaps: map[string]int64{},
		}
	}
	gap, isFirst := max(at-w.last, 0), len(w.lines) == 0
	w.last = max(w.last, at)
	if m.Client == "lua" {
		return
	}
	if w.script != nil {
		w.script.addGap(max(at-w.scriptAt, 0))
		w.script, gap, isFirst = nil, 0, true
	}
	if len(w.lines) < maxClients || w.lines[m.Client] > 0 {
		w.lines[m.Client]++
		w.gaps[m.Client] += gap
	}
	// A command that waits by design leaves Redis idle.
	if cmd.Reach == command.Fixed || cmd.Is(command.Stateful|command.Blocking|command.Unknown) {
		return
	}
	s := w.shapeOf(m, cmd)
	switch {
	case s == nil:
	case cmd.Is(command.Script):
		w.script, w.scriptAt = s, at
	case !isFirst:
		s.addGap(gap)
	}
}

func (w *weighing) shapeOf(m resp.MonitorLine, cmd *command.Info) *shape {
	name, reach := shapeName{command: cmd.Name}, cmd.ReachOf(m.Args)
	if keys := cmd.AppendKeys(nil, m.Args); len(keys) > 0 {
		name.key = keep(string(m.Args[keys[0]]))
	}
	if w.shapes[name] == nil && len(w.shapes) == maxShapes {
		maps.DeleteFunc(w.shapes, func(_ shapeName, s *shape) bool {
			return s.reach != command.Keyspace && (s.calls == 1 || s.least < shortGap)
		})
		if len(w.shapes) > maxShapes/2 { // Keep the rest of the log from sweeping in vain.
			clear(w.shapes)
		}
	}
	s := w.shapes[name]
	if s == nil {
		s = &shape{shapeName: name, cmd: cmd, reach: reach}
		w.shapes[name] = s
	}
	s.calls++
	const fewClients = 64
	if len(s.clients) < fewClients && !slices.Contains(s.clients, m.Client) {
		s.clients = append(s.clients, strings.Clone(m.Client))
	}
	return s
}

// stalls reports whether a shape's gaps are too long for the other clients to have left them by chance.
func (w *weighing) stalls(s *shape) bool {
	var lines, gaps int64
	for client, n := range w.lines {
		if !slices.Contains(s.clients, client) {
			lines, gaps = lines+n, gaps+w.gaps[client]
		}
	}
	return lines >= s.calls && s.least >= max(shortGap, 3*time.Duration(gaps/max(lines, 1)))
}

// finding returns the costliest command that the log shows, or else one that it cannot rule out.
func (w *weighing) finding() (f *Finding, likely bool) {
	span := float64(w.last - w.first)
	share := func(s *shape) float64 { return min(1, float64(s.least)*float64(s.calls)/max(span, 1)) }
	suspects := slices.DeleteFunc(slices.Collect(maps.Values(w.shapes)), func(s *shape) bool {
		return s.calls < fewestCalls || s.reach != command.Keyspace && (share(s) < costlyShare || s.least < shortGap)
	})
	slices.SortFunc(suspects, func(a, b *shape) int {
		return cmp.Or(cmp.Compare(share(b), share(a)), cmp.Compare(a.command+a.key, b.command+b.key))
	})
	at := slices.IndexFunc(suspects, func(s *shape) bool { return share(s) >= costlyShare && w.stalls(s) })
	timed := at >= 0
	if !timed {
		at = slices.IndexFunc(suspects, func(s *shape) bool { return s.reach >= command.Collection })
	}
	if at < 0 {
		return nil, false
	}

	s := suspects[at]
	f = &Finding{Kind: Costly, Subject: strings.ToUpper(s.command), Share: share(s), Remedy: cost.Remedy(s.cmd)}
	if s.key != "" {
		f.Subject += " " + apiv1.EscapeKey(s.key)
	}
	what := fmt.Sprintf("%s, sent %s by %s,", f.Subject, human.Plural(s.calls, "time"), apiv1.Printable(s.clients[0]))
	if len(s.clients) > 1 {
		what = strings.TrimSuffix(what, ",") + " and others,"
	}
	const measure = " heatsink look measures it."
	switch {
	case timed:
		f.Summary = fmt.Sprintf("One command is costly: %s holds Redis for about %s ms each time, or %s of the time.",
			what, human.Roughly(s.least.Seconds()*1000), percent(f.Share))
	case s.reach == command.Keyspace:
		f.Summary = fmt.Sprintf("One command is likely to be costly: %s goes through every key.", what)
		f.Remedy += measure
	default:
		f.Summary = fmt.Sprintf("One command may be costly: %s goes through the whole key, and the log cannot show "+
			"how large that is. It takes %s of the time at most.", what, percent(f.Share))
		f.Remedy += measure
	}
	return f, timed || s.reach == command.Keyspace && f.Share >= costlyShare
}

// costNote says how far the verdict takes account of what requests cost.
func (t *Trace) costNote() string {
	if t.format == "monitor" {
		return "MONITOR shows neither times nor sizes, so only a command that often holds up others " +
			"can be found costly. heatsink look measures each key's cost."
	}
	return "Requests were counted, and not weighed: this log does not say what each one cost. " +
		"For Redis, heatsink look measures that."
}
