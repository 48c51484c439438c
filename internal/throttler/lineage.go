package throttler

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// Lag means something only against the server that takes the store's writes. That need not be the
// configured primary, nor the server that a replica reads from. So a lag signal follows each host's
// links up to the top, and counts a replica only if its line meets the primary's.

// primary returns the configured primary, or a target that nobody watches.
func (sig *signal) primary() target {
	if o := sig.store.options; o.Primary != nil {
		return target{probe.Addr(o.Type, o.Primary), primary}
	}
	return target{}
}

// excused reports whether the user has said that a source is not to be read.
func (sig *signal) excused(t target) bool {
	return t.role == source && sig.store.ignores(t.addr) || sig.store.throttler.rules.Load().skips(t.addr)
}

// sourceOf returns the host to ask for the head of a link.
//
// Replicas often know the primary by another address than we do. So a primary that follows nobody
// stands for any source with its stream, unless that address turns out to lead to another server.
func (sig *signal) sourceOf(link probe.Link) target {
	named, p := target{link.Source, source}, sig.latest(sig.primary())
	switch {
	case link.Source == sig.primary().addr:
		return sig.primary()
	case p == nil || p.head.Stream != link.Stream || len(p.Links) > 0 && p.Links[0].Stream == link.Stream:
		return named
	case p.head.ID == "" || sig.excused(named) || sig.refusal(named) != nil:
		return sig.primary()
	}
	if s := sig.latest(named); s == nil || s.writes(link) && s.head.ID != p.head.ID {
		return named
	}
	return sig.primary()
}

// refusal returns why a source has never answered, once it has been tried.
func (sig *signal) refusal(t target) error {
	if w := sig.watcherOf(t); w != nil && w.latest.Load() == nil && w.unanswered.Load() != nil {
		return w.unanswered.Load().err
	}
	return nil
}

// addSources adds to targets the servers that t follows, directly or not. They sign in as t does.
func (sig *signal) addSources(targets map[target]*url.URL, t target, login *url.URL) {
	s, p := sig.latest(t), sig.latest(sig.primary())
	if s == nil || p == nil && sig.store.options.Primary != nil {
		return
	}
	for _, link := range s.Links {
		named := target{link.Source, source}
		known := sig.sourceOf(link) == sig.primary() && (link.Source == sig.primary().addr || p.head.ID == "")
		if !known && targets[named] == nil && !sig.excused(named) {
			targets[named] = withHost(login, link.Source)
			sig.addSources(targets, named, login)
		}
	}
}

// headOf returns the latest position of the server that writes a link's stream. Redis and
// PostgreSQL pass one stream down a chain, so theirs is at the top.
func (sig *signal) headOf(link probe.Link) (probe.Head, bool) {
	for range maxHops {
		s := sig.latest(sig.sourceOf(link))
		switch {
		case !s.writes(link):
			return probe.Head{}, false
		case len(s.Links) == 0 || s.Links[0].Stream != link.Stream || sig.excused(sig.sourceOf(s.Links[0])):
			return s.head, true
		}
		link = s.Links[0]
	}
	return probe.Head{}, false
}

// A line is the servers that a host's writes come through.
type line struct {
	// servers has each one's state, and heads the position of each that answers.
	servers map[target]state
	heads   []probe.Head
	// behind is the lag that the middle of a MySQL chain adds, and atLeast says that it may be more.
	behind  float64
	atLeast bool
	// A line may end early: at a server that is yet to be tried, that the user has excused,
	// that has stopped answering, or that has never been read.
	pending, excused, broken bool
	unread                   error
}

func (sig *signal) lineOf(now time.Time, t target) *line {
	l := &line{servers: map[target]state{t: {}}}
	if s := sig.latest(t); s != nil {
		l.behind = l.climb(sig, now, s.Reading)
	}
	delete(l.servers, t)
	return l
}

// climb adds the sources of a reading's links, and returns how far the worst of them is behind.
func (l *line) climb(sig *signal, now time.Time, r probe.Reading) (behind float64) {
	for _, link := range r.Links {
		from := sig.sourceOf(link)
		_, seen := l.servers[from]
		s, refusal := sig.latest(from), sig.refusal(from)
		switch {
		case seen:
			continue
		case sig.excused(from):
			l.excused = true
			continue
		case refusal != nil:
			// Not wrapped: it is not the replica that is unreachable.
			l.unread = fmt.Errorf("its source %s cannot be read: %s", from.addr, refusal.Error())
			continue
		case s == nil:
			l.pending = true
			continue
		case s.err == nil && !s.writes(link):
			l.unread = fmt.Errorf("its source %s leads from here to another server than it copies", from.addr)
			continue
		}
		st := sig.watcherOf(from).read(now)
		l.servers[from] = st
		if st.err != nil {
			l.broken = true
			continue
		}
		l.heads = append(l.heads, s.head)
		adds := len(s.Links) > 0 && s.Links[0].Stream != link.Stream
		if adds {
			_, ring := l.servers[sig.sourceOf(s.Links[0])] // as when two primaries copy each other
			adds = !ring
		}
		above := l.climb(sig, now, s.Reading)
		if adds {
			above += s.Value
			l.atLeast = l.atLeast || s.AtLeast
		}
		behind = max(behind, above)
	}
	// The reading may be from just before its source first answered.
	l.atLeast = l.atLeast || r.Blind && l.unread == nil && !l.excused && !l.broken
	return behind
}

func (l *line) has(match func(probe.Head) bool) bool { return slices.ContainsFunc(l.heads, match) }

func (l *line) meets(heads []probe.Head) bool {
	return slices.ContainsFunc(heads, func(a probe.Head) bool {
		return l.has(func(b probe.Head) bool { return a.Stream == b.Stream && a.ID == b.ID })
	})
}

// amend corrects a host's state by its line.
func (l *line) amend(h *hostState, sourceOptional bool) {
	h.value, h.atLeast = h.value+l.behind, h.atLeast || l.atLeast || l.pending
	seesWrites := l.has(func(head probe.Head) bool { return head.Writable })
	if l.unread != nil && !seesWrites && !sourceOptional {
		h.err = fmt.Errorf("%w; set the store's primary, or list the source under ignore.hosts", l.unread)
	}
}

// retiredFor is how long a primary that was taken over from must have had no write. While it
// has any, the other server is a copy that was split off, and its replicas get none of them.
const retiredFor = 10 * time.Second

// retired follows the position of a primary that another server has taken over from.
type retired struct {
	position  uint64
	writtenAt time.Time
}

// trace corrects the states of a lag signal's hosts by their lines, and adds the sources that those
// have. Its error is a warning, of a source that is not watched.
func (sig *signal) trace(now time.Time, hosts []hostState) (_ []hostState, unseen error) {
	lines, sources := make(map[*hostState]*line), make(map[target]state)
	var configured *hostState
	for i := range hosts {
		h := &hosts[i]
		if h.ignored != "" {
			continue
		}
		if h.role == primary {
			configured = h
		}
		if h.err != nil {
			continue
		}
		t := target{h.host, h.role}
		l := sig.lineOf(now, t)
		l.amend(h, sig.store.options.SourceOptional || sig.latest(t).head.Writable)
		lines[h], unseen = l, cmp.Or(unseen, l.unread)
		maps.Copy(sources, l.servers)
	}
	if configured != nil && sig.latest(sig.primary()) != nil {
		sig.relate(now, configured, hosts, lines)
	}
	for t, st := range sources {
		if t.role == source {
			st.value = 0 // it is in that of the hosts below
			hosts = append(hosts, hostState{state: st, role: source})
		}
	}
	return hosts, unseen
}

// relate refuses the replicas that do not get the writes of the configured primary, or of its successor.
func (sig *signal) relate(now time.Time, configured *hostState, hosts []hostState, lines map[*hostState]*line) {
	head := sig.latest(sig.primary()).head
	own := cmp.Or(lines[configured], &line{servers: map[target]state{}})
	ours := append([]probe.Head{head}, own.heads...)
	if sig.retired.position != 0 && sig.retired.position != head.Position {
		sig.retired.writtenAt = now
	}
	sig.retired.position = 0

	followed, succeeded := false, false
	upstream := maps.Clone(own.servers)
	for h, l := range lines {
		takenOver := l.has(func(other probe.Head) bool { return other.Succeeds(head) })
		if takenOver && !l.meets(ours) {
			sig.retired.position = head.Position
		}
		switch {
		case h == configured:
			continue
		case l.meets(ours), l.pending, l.broken, l.excused, own.pending:
			followed = true
			h.atLeast = h.atLeast || own.pending
		case takenOver && now.Sub(sig.retired.writtenAt) > retiredFor:
			succeeded = true
		case configured.err == nil:
			h.err = sig.stranger(h.host, l.unread)
			continue
		}
		maps.Copy(upstream, l.servers)
	}
	if succeeded && !followed && configured.err != nil {
		configured.ignored = replaced
	}
	for i, h := range hosts {
		// A listed replica that was promoted has no lag.
		if st, ok := upstream[target{h.host, source}]; ok && errors.Is(h.err, probe.ErrNotReplica) {
			hosts[i].state = st
		}
	}
}

func (sig *signal) stranger(replica string, unread error) error {
	from := "another server"
	if links := sig.latest(target{replica, measured}).Links; len(links) > 0 {
		from = links[0].Source
	}
	if unread != nil {
		return fmt.Errorf("it copies %s in place of the primary %s, and %w", from, sig.primary().addr, unread)
	}
	return fmt.Errorf("it copies %s, which does not get the writes of the primary %s", from, sig.primary().addr)
}
