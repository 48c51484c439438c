package shardset

import (
	"cmp"
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
)

// A Stray is a key on a shard where no node looks for it. After a move, a script that
// builds key names makes those, and so does a program that connects to a shard directly.
type Stray struct {
	Shard string
	DB    int
	Key   string
	// Home is the shard that serves keys of this name.
	Home string
}

// maxStrays bounds those that are remembered for a shard.
const maxStrays = 20

// A search goes round and round the keys of one shard.
type search struct {
	dbs    []int // those that are left in this round
	cursor string
	found  []Stray
}

// Strays takes each shard's search for misplaced keys a step further, if keys have ever moved. It returns,
// by shard, those that an earlier call found and that are still there. One goroutine may call it at a time.
func (s *Set) Strays(ctx context.Context) [][]Stray {
	t := s.backend.Topology()
	if t.Switches() == 0 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, s.backend.Patience())
	defer cancel()
	for _, sh := range t.Shards {
		s.searches[sh.Name()] = cmp.Or(s.searches[sh.Name()], &search{cursor: "0"})
	}
	return async.Map(t.Shards, func(sh *backend.Shard) []Stray {
		at := s.searches[sh.Name()]
		s.confirm(ctx, sh, at)
		confirmed := slices.Clone(at.found)
		s.advance(ctx, sh, at)
		return confirmed
	})
}

// isStray leaves out the copies that a move is making or deleting.
func isStray(p *placement.State, shard string, key []byte) bool {
	return p.Layout.Owner(key) != shard && !p.Hides(shard, key)
}

// confirm forgets the keys that are gone, or that only seemed misplaced to a node that lagged behind a move.
func (s *Set) confirm(ctx context.Context, sh *backend.Shard, at *search) {
	at.found = slices.DeleteFunc(at.found, func(stray Stray) bool {
		n, err := client.Int(client.OnShard(sh, stray.DB).Ask(ctx, "EXISTS", stray.Key))
		return err == nil && n == 0 || !isStray(s.backend.Topology().Placement, sh.Name(), []byte(stray.Key))
	})
}

// advance gives up quietly on a shard that fails, which is reported elsewhere.
func (s *Set) advance(ctx context.Context, sh *backend.Shard, at *search) {
	if len(at.dbs) == 0 && sh.Up() {
		at.dbs, _ = s.databases(ctx, sh)
	}
	if len(at.dbs) == 0 || !sh.Up() {
		return
	}
	keys, next, err := s.page(ctx, sh, at.dbs[0], at.cursor)
	if err != nil {
		return
	}
	p := s.backend.Topology().Placement
	for _, key := range keys {
		if len(at.found) == maxStrays || !isStray(p, sh.Name(), key) {
			continue
		}
		stray := Stray{Shard: sh.Name(), DB: at.dbs[0], Key: string(key), Home: p.Layout.Owner(key)}
		if !slices.Contains(at.found, stray) {
			at.found = append(at.found, stray)
		}
	}
	at.cursor = next
	if next == "0" {
		at.dbs = at.dbs[1:]
	}
}
