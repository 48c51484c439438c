package directory

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestLatestFollowsEveryChangeUnasked(t *testing.T) {
	d, _ := open(t)
	ctx, stop := context.WithCancel(t.Context())
	if _, err := d.Current(); err != nil {
		t.Fatal(err)
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	running.Go(func() { d.Run(ctx) })
	for range 5000 { // other watchers widen the gap between a signal and the end of its change
		d.homes.Watch(ctx)
	}

	places := Places{Shells: []string{"one", "two"}}
	for i := range 200 {
		before := d.Latest()
		if _, err := d.Assign(ctx, []apiv1.Assignment{{Tenant: "acme", Shell: &places.Shells[i%2]}}, places); err != nil {
			t.Fatal(err)
		}
		select {
		case <-before.Replaced:
		case <-time.After(testenv.Patience):
			t.Fatalf("change %d never showed", i)
		}
	}
}
