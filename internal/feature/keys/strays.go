package keys

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/shardset"
)

const (
	// strayPace is the time between the whole fleet's looks at a shard, each of which takes it about a millisecond.
	strayPace = 200 * time.Millisecond
	// shownStrays is how many keys an incident names.
	shownStrays = 5
)

// A strayWatch turns misplaced keys into alarms.
type strayWatch struct {
	shards *shardset.Set

	mu    sync.Mutex
	nodes int
	found [][]shardset.Stray // by shard
}

func (w *strayWatch) run(ctx context.Context) {
	for nodes := 1; clock.Sleep(ctx, time.Duration(nodes)*strayPace) == nil; {
		found := w.shards.Strays(ctx)
		w.mu.Lock()
		w.found, nodes = found, max(w.nodes, 1)
		w.mu.Unlock()
	}
}

// alarms also notes the size of the fleet. A nil watch has none.
func (w *strayWatch) alarms(nodes int) (alarms []autopilot.Alarm) {
	if w == nil {
		return nil
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.nodes = nodes
	for _, strays := range w.found {
		if len(strays) > 0 {
			alarms = append(alarms, strayAlarm(strays))
		}
	}
	return alarms
}

func strayAlarm(strays []shardset.Stray) autopilot.Alarm {
	shard, key := strays[0].Shard, apiv1.EscapeKey(strays[0].Key)
	a := autopilot.Alarm{
		Kind: apiv1.IncidentStrays, Subject: shard,
		Summary: "Shard " + shard + " holds keys that belong on another shard",
		Signal:  apiv1.IncidentSignal{Name: "misplaced_keys", Value: new(float64(len(strays)))},
		Culprit: apiv1.Culprit{Key: key, Text: "whatever writes key " + key},
	}
	for _, stray := range strays[:min(len(strays), shownStrays)] {
		a.Evidence = append(a.Evidence, fmt.Sprintf(
			"Key %s is in database %d of shard %s, but is served from shard %s.",
			apiv1.EscapeKey(stray.Key), stray.DB, shard, stray.Home))
	}
	a.Evidence = append(a.Evidence, "A script that builds key names does that, and so does a program that bypasses "+
		"Heatsink. If the keys are another program's own, list them under redis.foreign_keys.")
	return a
}
