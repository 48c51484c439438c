package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/tenant"
	"github.com/heatsink/heatsink/test/testenv"
)

// boards runs all the nodes in this process, each with its own state and connection, so that a hundred fit.
func boards(b *rig.Bench) {
	fmt.Printf("  %-24s%12s%12s\n", "", "sent", "received")
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(runtime.NumCPU()))
	bytes := map[int]float64{}
	for _, count := range []int{small, large} {
		if !b.Scoped(func(b *rig.Bench) { bytes[count] = measureBoards(b, count) }) {
			b.Fatalf("could not measure %d nodes", count)
		}
	}
	b.AtMost("100 nodes against 10", bytes[large]/bytes[small], 2)
}

func measureBoards(b *rig.Bench, count int) float64 {
	etcd := testenv.StartEtcd(b, nil)
	m := startMeter(b, etcd.Addr)
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()

	var last *fleet.Board[tenant.Report]
	for i := range count {
		url := etcd.URL
		if i >= count-metered {
			url = "http://" + m.addr
		}
		store, err := state.Open(ctx, state.Options{Dir: b.TempDir(), Etcd: state.EtcdOptions{Endpoints: []string{url}}})
		b.Check(err)
		b.Cleanup(func() { _ = store.Close() })
		board := fleet.NewBoard(store, fmt.Sprint("node-", i), fleet.Reports[tenant.Report]{
			Name: "tenants", Own: busyTenants,
			Sum: func(all []tenant.Report) tenant.Report { return tenant.Sum(all...).Head() },
		})
		running.Go(func() { board.Run(ctx) })
		last = board
		testenv.Eventually(b, "the first node to add reports up", func() error {
			if board.View().Nodes == 0 {
				return fleet.ErrNotLeader
			}
			return nil
		})
	}
	sent, received := m.rates()
	if counted := last.View().Nodes; counted != count {
		b.Fatalf("the sum is of %d nodes, of %d", counted, count)
	}
	fmt.Printf("  %-24s%12.0f%12.0f\n", fmt.Sprint(count, " nodes"), sent, received)
	return sent + received
}

// busyTenants returns a full report, of tenants that nodes only partly have in common.
func busyTenants() (r tenant.Report, ok bool) {
	for _, n := range rand.Perm(2000)[:175] {
		load := heat.Load{Reads: 1e4 * rand.Float64(), Bytes: 1e6 * rand.Float64()}
		r.Tenants.Keys = append(r.Tenants.Keys, heat.KeyLoad{Key: fmt.Sprint("tenant-", n), Load: load})
	}
	return r, true
}
