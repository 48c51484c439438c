package throttle

import (
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/test/testenv"
)

// start runs a throttler that asks a Redis for its replicas, with its board, until stop.
func start(t *testing.T, id string, opts state.Options, primary *testenv.Redis) (_ *throttler.Throttler, stop func()) {
	store, err := state.Open(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	login := &url.URL{Scheme: "redis", Host: primary.Addr}
	discover := inventory.Options{Primary: &inventory.Primary{ForgetAfter: time.Hour}}
	th := throttler.New(slog.New(slog.DiscardHandler))
	th.State = store
	apply, err := th.Configure(map[string]throttler.StoreOptions{"main": {
		Type: "redis", Primary: login, Signals: []throttler.Signal{{Name: "lag", Group: "replicas", Max: 1}},
		Groups: map[string]throttler.Group{"replicas": {Login: login, Discover: discover}},
	}})
	if err != nil {
		t.Fatal(err)
	}
	apply()
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { th.Run(ctx) })
	running.Go(func() { newBoard(feature.Env{ID: id, State: store}, th).Run(ctx) })
	stop = sync.OnceFunc(func() { cancel(); running.Wait(); _ = store.Close() })
	t.Cleanup(stop)
	return th, stop
}

func TestAReplicaThatDetachedCountsAfterARestart(t *testing.T) {
	t.Parallel()
	primary, opts := testenv.StartRedis(t), state.Options{Dir: t.TempDir()}
	testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	broken := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	th, stop := start(t, "a", opts, primary)
	testenv.Eventually(t, "both replicas to be remembered", func() error {
		if known, _ := state.NewTable[[]string](th.State, "replicas", 1).Get("main/replicas/" + primary.Addr); len(known.Value) != 2 {
			return fmt.Errorf("it knows %v", known)
		}
		return nil
	})
	stop()
	broken.Kill()

	th, _ = start(t, "a", opts, primary)
	testenv.Eventually(t, "a refusal", func() error {
		if v, _ := th.Check(throttler.Request{App: "test", Store: "main"}); v.Outcome != throttler.Unknown || v.Host != broken.Addr {
			return fmt.Errorf("%+v", v)
		}
		return nil
	})
}

func TestEveryNodeShowsTheFleetsApps(t *testing.T) {
	t.Parallel()
	primary := testenv.StartRedis(t)
	etcd := state.EtcdOptions{Endpoints: []string{testenv.StartEtcd(t, nil).URL}}
	var nodes []*throttler.Throttler
	for _, id := range []string{"a", "b", "idle"} {
		th, _ := start(t, id, state.Options{Dir: t.TempDir(), Etcd: etcd}, primary)
		nodes = append(nodes, th)
	}
	testenv.Eventually(t, "both apps on each node", func() error {
		_, _ = nodes[0].Check(throttler.Request{App: "backfill", Store: "main"})
		_, _ = nodes[1].Check(throttler.Request{App: "purge", Store: "main"})
		for _, th := range nodes {
			if apps := th.Status()[0].Apps; len(apps) != 2 || apps[0].Refused == 0 || apps[1].Refused == 0 {
				return fmt.Errorf("%+v", apps)
			}
		}
		return nil
	})
}
