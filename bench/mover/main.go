// Mover measures a move of a million small keys under traffic through two nodes.
// docs/moves.md describes the method.
//
//	go run ./bench/mover [-keys 1000000]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"runtime"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/testenv"
)

const (
	wantRate    = 50_000
	wantLongest = 100 * time.Millisecond
)

func key(tenant string, i int) string { return fmt.Sprintf("t:{%s}:%d", tenant, i) }

func main() {
	log.SetFlags(0)
	keys := flag.Int("keys", 1_000_000, "how many keys the tenant has")
	binary := flag.String("binary", "", "the heatsink `program` to measure; by default it is built")
	flag.Parse()
	if *keys < 1 {
		log.Fatal("-keys must be above 0")
	}
	testenv.Main(func(t testenv.T) {
		if *binary == "" {
			*binary = testenv.BuildHeatsink(t)
		}
		shard, big, etcd := testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartEtcd(t, nil)
		config := testenv.Settings{
			"etcd":    []string{etcd.URL},
			"redis":   testenv.Settings{"shards": testenv.Settings{"a": shard.URL()}, "dedicated": testenv.Settings{"big": big.URL()}},
			"tenants": testenv.Settings{"key": "t:{<tenant>}:*"},
		}
		nodes := []*testenv.Node{testenv.StartNode(t, *binary, config), testenv.StartNode(t, *binary, config)}
		fill(t, nodes[0].Addr, *keys)
		client, err := heatsink.NewClient(nodes[0].URL, heatsink.Options{})
		check(t, err)

		fmt.Printf("%d cores, %s, %d keys of 64 bytes, %d clients over two nodes\n", runtime.NumCPU(), runtime.Version(), *keys, clients)
		quiet := during(t, nodes, *keys, func() { time.Sleep(2 * time.Second) })
		fmt.Printf("\nno move: %v\n", quiet)
		for _, to := range []string{"big", "a"} {
			var move heatsink.Move
			load := during(t, nodes, *keys, func() { move = run(t, client, to) })
			rate := float64(*keys) / load.elapsed.Seconds()
			fmt.Printf("\nto %s in %.1f s, %d keys copied again, held for %.0f ms: %v\n", to, load.elapsed.Seconds(), move.Recopied, 1000*move.HeldSeconds, load)
			verdict(rate >= wantRate, "%.0f keys a second, from the check to the last deletion (at least %d)", rate, wantRate)
			verdict(load.errors == 0, "%d errors (none)", load.errors)
			verdict(load.longest <= wantLongest, "the longest request took %v (at most %v)", load.longest.Round(100*time.Microsecond), wantLongest)
		}
	})
}

func run(t testenv.T, client *heatsink.Client, to string) heatsink.Move {
	ctx := context.Background()
	move, err := client.StartMove(ctx, heatsink.MoveRequest{Kind: apiv1.MoveTenant, Tenant: "acme", To: to})
	for err == nil && !move.Over() {
		time.Sleep(50 * time.Millisecond)
		move, err = client.Move(ctx, move.ID)
	}
	if check(t, err); move.State != apiv1.MoveDone {
		t.Fatalf("the move ended as %+v", move)
	}
	return move
}

var value = strings.Repeat("v", 64)

func fill(t testenv.T, addr string, keys int) {
	conn := testenv.DialRedis(t, addr)
	for first := 0; first < keys; first += 1000 {
		mset := []string{"MSET"}
		for i := first; i < min(keys, first+1000); i++ {
			mset = append(mset, key("acme", i), value)
		}
		reply, err := conn.Do(mset...)
		if check(t, err); reply.IsError() {
			t.Fatalf("MSET: %v", reply)
		}
	}
}

func check(t testenv.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func verdict(met bool, format string, args ...any) {
	word := "met"
	if !met {
		word = "MISSED"
	}
	fmt.Printf("  %-7s%s\n", word, fmt.Sprintf(format, args...))
}
