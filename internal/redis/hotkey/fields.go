package hotkey

import (
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// On a server with field TTLs, only asking for every field's tells when a hash will next change by itself.
const (
	// maxFields is the size of the largest hash that is looked through. A key whose reads are costly is worth more.
	maxFields, maxCostlyFields = 10_000, 1_000_000
	// fieldsAtOnce keeps each command of the look short.
	fieldsAtOnce = 1000
	// spacingPerField keeps the looks at a busy hash to a small share of
	// Redis's time, which spends about half a microsecond on each field.
	spacingPerField = 50 * time.Microsecond
	// lookLife ends a look that a change which Redis does not report has made wrong.
	lookLife = time.Minute
)

// A version of a key is the same for as long as Redis reports no change to it.
type version struct {
	tracker        *tracker
	sweeps, pushes uint64
}

func (t *tracker) versionOf(k *key) version { return version{t, t.sweeps.Load(), k.pushes.Load()} }

// A look is what was found in one version of a hash.
type look struct {
	of      version
	at      time.Time
	expires time.Time // its first field, or zero
	next    time.Time // the earliest for another look
}

func (l look) holds(v version, now time.Time) bool {
	return l.of == v && v.tracker.tracked && now.Sub(l.at) < lookLife && (l.expires.IsZero() || now.Before(l.expires))
}

// firstFieldExpiry returns when the first of a key's fields expires, or zero. Redis must be tracking the key, and
// before is its version from before it was asked to.
func (t *tracker) firstFieldExpiry(k *key, before version) (expires time.Time, failure *backend.Request) {
	k.mu.Lock()
	last := k.look
	k.mu.Unlock()
	now := time.Now()
	if last.holds(t.versionOf(k), now) {
		return last.expires, nil
	}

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
	if string(ask("TYPE", k.name).Bytes()) != "hash" {
		return expires, failure
	}
	n, _ := ask("HLEN", k.name).Int()
	limit := int64(maxFields)
	if t.stage.table.Load().costly(k.name) {
		limit = maxCostlyFields
	}
	switch {
	case n > fieldsAtOnce && t.hasNoFieldTTLs():
		return expires, failure
	case n > limit || now.Before(last.next):
		return expires, &backend.Request{}
	}

	var fields []string
	for field := range ask("HKEYS", k.name).Values() {
		fields = append(fields, string(field.Bytes()))
	}
	for some := range slices.Chunk(fields, fieldsAtOnce) {
		asked := time.Now()
		for v := range ask(append([]string{"HPTTL", k.name, "FIELDS", strconv.Itoa(len(some))}, some...)...).Values() {
			left, _ := v.Int()
			end := asked.Add(milliseconds(max(left, 0))) // One that is missing expired just now.
			if (left >= 0 || left == missing) && (expires.IsZero() || end.Before(expires)) {
				expires = end
			}
		}
	}
	found := look{at: now, expires: expires, next: now.Add(time.Duration(len(fields)) * spacingPerField)}
	if failure == nil {
		found.of = before
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.look = found
	return expires, failure
}

// hasNoFieldTTLs reports whether Redis says that no hash in the database has one.
func (t *tracker) hasNoFieldTTLs() bool {
	keyspace := string(t.ask(resp.Command("INFO", "keyspace")).Reply.Bytes())
	_, line, _ := strings.Cut(keyspace, "\ndb"+strconv.Itoa(t.where.db)+":")
	line, _, _ = strings.Cut(line, "\r")
	counts := strings.Split(line, ",")
	return slices.Contains(counts, "subexpiry=0") || slices.Contains(counts, "keys_with_volatile_items=0")
}
