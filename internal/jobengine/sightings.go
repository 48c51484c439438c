package jobengine

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/client"
)

// sightings are facts about the traffic, such as that RQ's jobs pass. The nodes
// share when each was last true, in a sorted set.
type sightings struct {
	mu     sync.Mutex
	unsent map[string]bool
}

const (
	maxSightings = 1024
	sightingLife = 30 * 24 * time.Hour
)

// Saw records a fact for every node's Sightings. It is quick.
func (e *Engine) Saw(fact string) {
	s := &e.sightings
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.unsent[fact] || len(s.unsent) >= maxSightings {
		return
	}
	if s.unsent == nil {
		s.unsent = map[string]bool{}
	}
	s.unsent[strings.Clone(fact)] = true
}

func (e *Engine) shareSightings(ctx context.Context) error {
	e.sightings.mu.Lock()
	unsent := e.sightings.unsent
	e.sightings.unsent = nil
	e.sightings.mu.Unlock()
	if len(unsent) == 0 {
		return nil
	}
	facts := slices.Collect(maps.Keys(unsent))
	_, err := e.source.ask(ctx, "saw", maxSightings, sightingLife.Milliseconds(), facts)
	return err
}

// Sightings returns how long ago some node last saw each fact.
func (e *Engine) Sightings(ctx context.Context) (map[string]time.Duration, error) {
	if err := e.flush(ctx); err != nil {
		return nil, err
	}
	pairs, err := client.List(e.source.ask(ctx, "sightings"))
	ages := map[string]time.Duration{}
	for pair := range slices.Chunk(pairs, 2) {
		ms, _ := strconv.ParseInt(string(pair[1]), 10, 64)
		ages[string(pair[0])] = time.Duration(ms) * time.Millisecond
	}
	return ages, err
}
