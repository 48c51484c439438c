package throttle

import (
	"cmp"
	"context"

	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/throttler"
)

// newBoard carries the throttler's reports. Losing them costs some fairness between nodes, and nothing else.
func newBoard(env feature.Env, t *throttler.Throttler) *fleet.Board[throttler.Reports] {
	return fleet.NewBoard(env.State, env.ID, fleet.Reports[throttler.Reports]{
		Name: "pace", Sum: throttler.Sum,
		Own: func() (throttler.Reports, bool) {
			own := t.Reports()
			return own, len(own) > 0
		},
		Hear: func(v fleet.View[throttler.Reports]) {
			if !v.Recent {
				v.Sum, v.Own = nil, nil
			}
			t.SetFleet(v.Sum, *cmp.Or(v.Own, new(throttler.Reports)))
		},
	})
}

// memory keeps the replicas that were found in the node's state.
type memory struct {
	store *state.Store
	lists state.Table[[]string]
}

func newMemory(store *state.Store) memory {
	return memory{store, state.NewTable[[]string](store, "replicas", 1)}
}

func (m memory) Recall(list string) []string {
	record, _ := m.lists.Get(list) // one that cannot be read is replaced
	return record.Value
}

func (m memory) Remember(ctx context.Context, list string, replicas []string) error {
	return m.store.Commit(ctx, m.lists.Put(list, replicas))
}
