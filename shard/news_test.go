package shard_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/shard"
)

// A scriptedSource gives the updates that it is sent, and an error for nil.
type scriptedSource chan *shard.Update

func (s scriptedSource) Follow(ctx context.Context, _ shard.Follower) (*shard.Update, error) {
	select {
	case update := <-s:
		if update == nil {
			return nil, errors.New("cut off")
		}
		return update, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (scriptedSource) Unfollow(context.Context, string) error { return nil }

func TestAFleetThatLosesItsSourceUnderAHoldDoesNotReadTheOldStore(t *testing.T) {
	for name, lose := range map[string]func(scriptedSource){
		"an error": func(s scriptedSource) { s <- nil },
		"silence":  func(scriptedSource) { time.Sleep(13 * time.Second) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				source := make(scriptedSource, 1)
				source <- &shard.Update{Version: "1", Whole: true, Holds: []shard.Hold{{"1", "acme", "old", "new"}}}
				fleet, err := shard.NewFleet(t.Context(), map[string]int{"old": 1, "new": 2}, shard.FleetOptions{
					Follow: source, Ranges: []shard.Range{{First: 0, Last: 255, Store: "old"}},
				})
				if err != nil {
					t.Fatal(err)
				}
				defer fleet.Close()
				want := func(tenant, store string, wantErr error) {
					t.Helper()
					if place, err := fleet.Read(t.Context(), tenant, ""); place.Store != store || !errors.Is(err, wantErr) {
						t.Errorf("%s is read from %q with %v, want %q with %v", tenant, place.Store, err, store, wantErr)
					}
				}
				want("acme", "old", nil)
				lose(source)
				synctest.Wait()
				want("other", "old", nil)
				want("acme", "", shard.ErrHeld)
				time.AfterFunc(time.Second, func() {
					source <- &shard.Update{Version: "2", Homes: map[string]shard.Home{"acme": {Store: "new"}}}
				})
				want("acme", "new", nil)
			})
		})
	}
}
