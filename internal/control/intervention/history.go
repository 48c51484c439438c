package intervention

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/state"
)

// recordWait bounds how long a silent etcd delays the answer to an act that is already done.
const recordWait = 2 * time.Second

// history has two tables, so that automatic entries cannot push out a person's.
// A key is the time, a hash of the act, and after a dot a hash of the actor. So a write may be repeated.
type history struct{ people, automatic state.Table[apiv1.Event] }

func newHistory(store *state.Store) history {
	return history{
		people:    state.NewTable[apiv1.Event](store, "history", 1),
		automatic: state.NewTable[apiv1.Event](store, "history-automatic", 1),
	}
}

func event(at time.Time, action, actor, reason string, iv apiv1.Intervention) apiv1.Event {
	return apiv1.Event{At: at, Action: action, Actor: actor, Reason: reason, Intervention: iv}
}

func stamp(at time.Time) string { return fmt.Sprintf("%020d-", at.UnixNano()) }

// add returns the writes that add events, and that make room for them.
func (h history) add(events ...apiv1.Event) []state.Op {
	var ops []state.Op
	added := map[state.Table[apiv1.Event]]int{}
	for i, e := range events {
		table := h.people
		if apiv1.Automatic(e.Actor) {
			table = h.automatic
		}
		what := sha256.Sum256([]byte(e.Action + e.Target + e.Intervention.ID))
		key := fmt.Sprintf("%s%02d-%.4x.%.4x", stamp(e.At), i, what, sha256.Sum256([]byte(e.Actor)))
		ops = append(ops, table.Put(key, e))
		added[table]++
	}
	for table, n := range added {
		keys := table.Keys("")
		for _, key := range spare(keys, min(len(keys)+n-MaxHistory, state.MaxOps/4)) {
			ops = append(ops, table.Delete(key))
		}
	}
	return ops
}

// spare picks the n oldest keys of the actor who has the most, so that a busy script pushes out only its own.
func spare(keys []string, n int) []string {
	if n <= 0 {
		return nil
	}
	var most []string
	byActor := map[string][]string{}
	for _, key := range keys {
		_, actor, _ := strings.Cut(key, ".")
		byActor[actor] = append(byActor[actor], key)
		if len(byActor[actor]) > len(most) {
			most = byActor[actor]
		}
	}
	if len(most) < n {
		return keys[:n]
	}
	return most[:n]
}

// Record adds an act on something other than an intervention to the history. The act is done, so nothing
// can refuse it: if the state cannot be written, the node keeps the entry until it can.
func (r *Registry) Record(ctx context.Context, e apiv1.Event) {
	e.At = time.Now().UTC()
	for _, text := range []*string{&e.Actor, &e.Reason, &e.Target} {
		*text = strings.ToValidUTF8((*text)[:min(len(*text), MaxText)], "")
	}
	r.logEvents(e)
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), recordWait)
	defer cancel()
	if r.store.Commit(ctx, r.history.add(e)...) == nil {
		return
	}
	select {
	case r.unrecorded <- e:
	default: // the log has it
	}
}

func (r *Registry) recordLate(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case e := <-r.unrecorded:
			for ctx.Err() == nil && r.store.Commit(ctx, r.history.add(e)...) != nil {
				_ = clock.Sleep(ctx, time.Second)
			}
		}
	}
}

func (r *Registry) logEvents(events ...apiv1.Event) {
	for _, e := range events {
		if iv := e.Intervention; iv.ID != "" {
			r.log.Info("intervention "+e.Action,
				"id", iv.ID, "kind", iv.Kind, "target", iv.Target, "actor", e.Actor, "reason", e.Reason)
		} else {
			r.log.Info("acted",
				"action", e.Action, "target", e.Target, "count", e.Count, "actor", e.Actor, "reason", e.Reason)
		}
	}
}

// History returns all events, newest first.
func (r *Registry) History() []apiv1.Event { return r.Search(apiv1.HistoryQuery{}).Events }

// Search returns a page of the history.
func (r *Registry) Search(q apiv1.HistoryQuery) apiv1.History {
	keys := slices.Concat(r.history.people.Keys(""), r.history.automatic.Keys(""))
	slices.Sort(keys)
	if q.Before != "" {
		end, _ := slices.BinarySearch(keys, q.Before)
		keys = keys[:end]
	}
	if q.Since.After(time.Unix(0, 0)) {
		start, _ := slices.BinarySearch(keys, stamp(q.Since))
		keys = keys[start:]
	}
	page, last := apiv1.History{Events: []apiv1.Event{}}, ""
	for _, key := range slices.Backward(keys) {
		e, ok := r.history.get(key)
		if !ok || !matches(q, e) {
			continue
		}
		if q.Limit > 0 && len(page.Events) == q.Limit {
			page.Next = last
			break
		}
		page.Events, last = append(page.Events, e), key
	}
	return page
}

// get does not find an event of a later version.
func (h history) get(key string) (apiv1.Event, bool) {
	record, err := h.people.Get(key)
	if record.Rev == 0 {
		record, err = h.automatic.Get(key)
	}
	e := record.Value
	if e.Action == apiv1.ActionCreated {
		e.Reason = e.Intervention.Reason // version 1 has it only there
	}
	return e, err == nil && record.Rev != 0
}

func matches(q apiv1.HistoryQuery, e apiv1.Event) bool {
	has := func(part string, texts ...string) bool {
		part = strings.ToLower(strings.TrimSpace(part))
		return part == "" || strings.Contains(strings.ToLower(strings.Join(texts, "\n")), part)
	}
	iv := e.Intervention
	switch {
	case q.Action != "" && q.Action != e.Action, q.Kind != "" && q.Kind != iv.Kind:
		return false
	case q.People && apiv1.Automatic(e.Actor):
		return false
	}
	return has(q.Actor, e.Actor) && has(q.Text, e.Target, e.Reason, iv.ID, iv.Target, iv.Incident)
}
