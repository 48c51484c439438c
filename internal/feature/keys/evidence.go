package keys

import (
	"context"
	"math"
	"time"

	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/redis/backend"
)

// watchedKeys is more than can have an incident, so that one that slips down the ranks is still seen.
const watchedKeys = 50

// Measure adds the shards and the hot keys to autopilot's sample.
func (f *Feature) Measure(_ context.Context, s *autopilot.Sample) {
	p := f.proxy
	if p == nil {
		return
	}
	view := p.board.View()
	s.Alarms = append(s.Alarms, p.strays.alarms(view.Nodes)...)
	top := p.weighedTop([]Report{view.Figures(p.report)}, "cost", math.MaxInt)
	s.Alarms = append(s.Alarms, costlyAlarms(top.Commands, p.Backend.Commands())...)
	waits := p.queues.waits(p.Backend.Topology().Shards)
	for _, shard := range top.Shards {
		s.Shards = append(s.Shards, autopilot.Shard{
			Name: shard.Name, Requests: shard.Reaching(), Bytes: shard.Bytes, Wait: waits[shard.Name],
			Cost: shard.Spent(),
		})
	}
	_, threshold := p.hot.mode()
	for _, k := range top.Keys {
		if k.Hot && len(s.HotKeys) < watchedKeys {
			s.HotKeys = append(s.HotKeys, autopilot.Key{
				Name: k.Key, Shard: k.Shard, Requests: k.Requests, Saved: k.Saved, Threshold: threshold,
				Actions: k.Actions, Cost: k.Cost, CostSaved: k.CostSaved,
			})
		}
	}
}

// minQueue is the fewest unanswered requests that are more than the luck of the moment.
const minQueue = 8

// A queueMeter estimates each shard's wait as its queue over its rate. That costs requests
// nothing, where timing them would, and a probe would add to the load.
type queueMeter struct {
	sent   map[*backend.Shard]uint64 // commands, as of sentAt
	sentAt time.Time
}

func (m *queueMeter) waits(shards []*backend.Shard) map[string]float64 {
	waits, sent := map[string]float64{}, make(map[*backend.Shard]uint64, len(shards))
	for _, shard := range shards {
		sent[shard] = shard.Commands()
		before, known := m.sent[shard]
		if queue := float64(shard.Waiting()); known && queue >= minQueue {
			waits[shard.Name()] = time.Since(m.sentAt).Seconds() * queue / max(queue, float64(sent[shard]-before))
		}
	}
	m.sent, m.sentAt = sent, time.Now()
	return waits
}
