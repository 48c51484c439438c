package shard_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/shard"
)

// A hastySource has one update, and after that never waits for news, like a node that drains.
type hastySource struct {
	update shard.Update
	asked  atomic.Int64
	last   atomic.Pointer[shard.Follower]
}

func (s *hastySource) Follow(_ context.Context, f shard.Follower) (*shard.Update, error) {
	s.last.Store(&f)
	if s.asked.Add(1) == 1 {
		return &s.update, nil
	}
	time.Sleep(time.Millisecond)
	return nil, nil
}

func (*hastySource) Unfollow(context.Context, string) error { return nil }

func TestASourceThatDoesNotWaitIsNotFlooded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &hastySource{update: shard.Update{Version: "1", Whole: true}}
		halves(t, shard.FleetOptions{Follow: source})
		time.Sleep(10 * time.Second)
		if asked := source.asked.Load(); asked < 10 || asked > 30 {
			t.Errorf("it was asked %d times in ten seconds", asked)
		}
	})
}

func TestAFleetOfOtherStoresObjectsIfItServesTheTenant(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		source := &hastySource{update: shard.Update{
			Version: "1", Whole: true, Homes: map[string]shard.Home{"pinned": {Store: "x"}},
			Holds: []shard.Hold{{"1", "ranged", "x", "y"}, {"2", "pinned", "x", "y"}},
		}}
		halves(t, shard.FleetOptions{Follow: source})
		synctest.Wait()
		if acks := source.last.Load().Acks; !strings.Contains(acks[0].Refusal, "was not given the store y") || acks[1].Refusal != "" {
			t.Errorf("got %+v", acks)
		}
	})
}
