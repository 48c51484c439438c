package server

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/autopilot"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/jobs"
)

// A watchman gathers what the other features measure into autopilot's samples.
type watchman struct {
	node *node

	running   []jobs.Job
	runningAt time.Time

	sent   map[*backend.Shard]uint64 // commands, as of sentAt
	sentAt time.Time
}

func (w *watchman) sample(ctx context.Context) autopilot.Sample {
	s := autopilot.Sample{At: time.Now().UTC()}
	w.addStores(&s)
	w.addKeys(&s)
	w.addTenants(&s)
	w.addJobs(ctx, &s)
	return s
}

func (w *watchman) addStores(s *autopilot.Sample) {
	for _, store := range w.node.throttler.Status() {
		for _, sig := range store.Signals {
			signal := autopilot.Signal{Store: store.Name, Name: sig.Name, Lag: sig.Lag, Threshold: sig.Threshold, Host: sig.Host, Error: sig.Error}
			if sig.Value != nil {
				signal.Value = *sig.Value
			}
			s.Signals = append(s.Signals, signal)
		}
	}
}

// watchedKeys is more than can have an incident, so that one that slips down the ranks is still seen.
const watchedKeys = 50

func (w *watchman) addKeys(s *autopilot.Sample) {
	p := w.node.proxy
	if p == nil {
		return
	}
	top, waits := p.top("requests", watchedKeys), w.waits(p.backend.Topology().Shards)
	for _, shard := range top.Shards {
		s.Shards = append(s.Shards, autopilot.Shard{Name: shard.Name, Requests: reaching(shard.Load), Bytes: shard.Bytes, Wait: waits[shard.Name]})
	}
	_, threshold := p.hot.mode()
	for _, k := range top.Keys {
		if k.Hot {
			s.HotKeys = append(s.HotKeys, autopilot.Key{
				Name: k.Key, Shard: k.Shard, Requests: k.Requests, Saved: k.Saved, Threshold: threshold, Actions: k.Actions,
			})
		}
	}
}

// minQueue is the fewest unanswered requests that are more than the luck of the moment.
const minQueue = 8

// waits estimates each shard's wait as its queue over its rate. That costs requests
// nothing, where timing them would, and a probe would add to the load.
func (w *watchman) waits(shards []*backend.Shard) map[string]float64 {
	waits, sent := map[string]float64{}, make(map[*backend.Shard]uint64, len(shards))
	for _, shard := range shards {
		sent[shard] = shard.Commands()
		if before, ok := w.sent[shard]; ok {
			if queue := shard.Waiting(); queue >= minQueue {
				waits[shard.Name()] = time.Since(w.sentAt).Seconds() * float64(queue) / max(float64(queue), float64(sent[shard]-before))
			}
		}
	}
	w.sent, w.sentAt = sent, time.Now()
	return waits
}

const watchedTenants = 100

// addTenants counts only what reaches Redis, so that no tenant is capped for a key that the cache serves.
func (w *watchman) addTenants(s *autopilot.Sample) {
	ranking := w.node.tenantLoad.ranking("requests", watchedTenants)
	if ranking.Key == "" {
		return
	}
	shards := map[string]float64{}
	for _, shard := range ranking.Shards {
		shards[shard.Name] = reaching(shard.Load)
	}
	rest := reaching(ranking.Total)
	for _, row := range ranking.Tenants {
		t := autopilot.Tenant{Name: row.Tenant, Requests: reaching(row.Load)}
		// Of the shards that it has taken over, the busiest counts.
		for _, part := range row.Shards {
			if share := reaching(part.Load) / max(1, shards[part.Name]); share >= 0.5 && shards[part.Name] > shards[t.Shard] {
				t.Shard, t.Share = part.Name, share
			}
		}
		s.Tenants, rest = append(s.Tenants, t), rest-t.Requests
	}
	s.Tenants = append(s.Tenants, autopilot.Tenant{Requests: max(0, rest)})
}

func reaching(l apiv1.Load) float64 { return max(0, l.Requests-l.Saved) }

const (
	// Reading heartbeats costs Redis three calls for each worker process, so it is rare while the stores are well.
	heartbeatsEvery   = 10 * time.Second
	heartbeatsTimeout = 700 * time.Millisecond
)

func (w *watchman) addJobs(ctx context.Context, s *autopilot.Sample) {
	n := w.node
	if n.jobs.engine == nil || len(s.Signals) == 0 { // jobs are blamed only for a store's trouble
		return
	}
	if slices.ContainsFunc(s.Signals, autopilot.Signal.Over) || time.Since(w.runningAt) >= heartbeatsEvery {
		ctx, cancel := context.WithTimeout(ctx, heartbeatsTimeout)
		defer cancel()
		w.running, _ = n.jobs.engine.Running(ctx) // without them there is one kind of evidence less
		w.runningAt = time.Now()
	}
	s.Jobs = n.jobMeter.Read(ctx, w.running)
	for i, j := range s.Jobs {
		if home, err := n.tenants.directory.Lookup(j.Tenant); err == nil {
			s.Jobs[i].Store = home.Store
		}
	}
}
