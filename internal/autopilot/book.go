package autopilot

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

// MaxEnded is how many ended incidents the fleet remembers.
const MaxEnded = 200

// ErrNotFound means that the fleet remembers no incident with the id.
var ErrNotFound = errors.New("there is no incident with the id")

// An entry is an incident as stored.
type entry struct {
	Incident apiv1.Incident `json:"incident"`
}

// Open and ended incidents have keys of their own, so that each second's work reads only the few open ones.
const openKeys, endedKeys = "open/", "ended/"

func keyOf(in apiv1.Incident) string {
	if in.State == apiv1.IncidentEnded {
		return fmt.Sprintf("%s%020d-%s", endedKeys, in.EndedAt.UnixNano(), in.ID)
	}
	return openKeys + in.ID
}

// A book is the fleet's incidents.
type book struct{ table state.Table[entry] }

// put returns the writes that store e in place of old, which is zero for a new incident.
func (b book) put(old state.Record[entry], e entry) []state.Op {
	key := keyOf(e.Incident)
	if old.Rev == 0 || old.Key == key {
		return []state.Op{b.table.Put(key, e).IfRev(old.Rev)}
	}
	ops := []state.Op{b.table.Delete(old.Key).IfRev(old.Rev), b.table.Put(key, e)}
	ended := b.table.Keys(endedKeys)
	for _, key := range ended[:min(max(len(ended)+1-MaxEnded, 0), state.MaxOps/2)] {
		ops = append(ops, b.table.Delete(key))
	}
	return ops
}

func (b book) get(id string) (state.Record[entry], error) {
	if open, err := b.table.Get(openKeys + id); err != nil || open.Rev != 0 {
		return open, err
	}
	ended, _ := b.table.List(endedKeys) // those of a later version are left out
	if record, ok := find(ended, func(r state.Record[entry]) bool { return r.Value.Incident.ID == id }); ok {
		return record, nil
	}
	return state.Record[entry]{}, fmt.Errorf("%w %.64q", ErrNotFound, id)
}

// under returns the incidents whose keys have a prefix. Those of a later version are left out.
func (b book) under(prefix string) []apiv1.Incident {
	records, _ := b.table.List(prefix)
	incidents := make([]apiv1.Incident, len(records))
	for i, r := range records {
		incidents[i] = r.Value.Incident
	}
	return incidents
}

// list returns the incidents that have not ended and then the others, each newest first.
func (b book) list() []apiv1.Incident {
	incidents := b.under("")
	slices.SortFunc(incidents, func(a, b apiv1.Incident) int {
		if a.EndedAt.IsZero() != b.EndedAt.IsZero() {
			return a.EndedAt.Compare(b.EndedAt)
		}
		return cmp.Or(b.OpenedAt.Compare(a.OpenedAt), cmp.Compare(a.ID, b.ID))
	})
	return incidents
}
