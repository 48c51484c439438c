package hotkey

import (
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

const noticeTTL = "Redis will not tell Heatsink's user the TTL of a hot key, so that key is not cached; " +
	"the user needs PTTL, and for hashes TYPE, HLEN, HKEYS and HPTTL"

// open asks Redis what a view needs to know, and lets its readers go on.
func (s *Stage) open(k *key, v *view) {
	t := s.tracker(database{v.shard, v.db})
	failure := t.failure
	var ttl time.Duration
	var fields int
	switch {
	case failure != nil:
	case v.checked && !t.tracked:
		failure = &backend.Request{}
	default:
		ttl, fields, failure = t.timeToLive(k)
	}
	if failure != nil && failure.Reply.IsErrorWith("NOPERM") {
		s.backend.Notice(noticeTTL)
	}

	k.mu.Lock()
	defer k.mu.Unlock()
	k.spacing = time.Duration(fields) * spacingPerField
	if next := v.since.Add(k.spacing); next.After(k.restUntil) {
		k.restUntil = next
	}
	if failure != nil {
		k.endViews(func(other *view) bool { return other == v })
	}
	if ttl >= 0 {
		v.expires = v.since.Add(ttl)
	}
	if v.checked {
		v.tracker = t
	}
	v.opening.land(failure)
	v.opening = nil
}

// maxFields is the size of the largest hash whose fields' TTLs are looked at.
// A larger one is not cached on a server that has such TTLs.
const maxFields = 10_000

// spacingPerField keeps the look at a busy hash's fields to a small share of
// Redis's time, which spends about half a microsecond on each.
const spacingPerField = 50 * time.Microsecond

// timeToLive returns how long the key can stay as it is, negative for ever, and how
// many fields that took a look at.
// Redis reports an expiry only when it gets round to deleting, which can be minutes late.
func (t *tracker) timeToLive(k *key) (ttl time.Duration, looked int, failure *backend.Request) {
	ask := func(args ...string) resp.Raw {
		if failure != nil {
			return nil
		}
		r := t.ask(resp.Command(args...))
		if r.Reply.IsError() {
			failure = r
		}
		return r.Reply
	}
	// Redis forgets a tracked key once it has reported it, so the bell is read each time.
	name, first := k.name, t.ask(k.pttl, resp.Command("PTTL", t.stage.bell(t.where.shard)))
	if first.Reply.IsError() {
		return 0, 0, first
	}
	reply, _ := first.Reply.Cut()
	ms, _ := reply.Int()
	const missing = -2
	if ms != missing && t.fieldTTLs() && string(ask("TYPE", name).Bytes()) == "hash" {
		n, _ := ask("HLEN", name).Int()
		if n > maxFields {
			return 0, 0, &backend.Request{}
		}
		var fields []string
		for field := range ask("HKEYS", name).Values() {
			fields = append(fields, string(field.Bytes()))
		}
		looked = len(fields)
		hpttl := slices.Concat([]string{"HPTTL", name, "FIELDS", strconv.Itoa(len(fields))}, fields)
		for v := range ask(hpttl...).Values() {
			left, _ := v.Int()
			if left == missing {
				ms = 0 // It expired just now.
			} else if left >= 0 && (ms < 0 || left < ms) {
				ms = left
			}
		}
	}
	return time.Duration(min(ms, int64(command.Forever/time.Millisecond))) * time.Millisecond, looked, failure
}
