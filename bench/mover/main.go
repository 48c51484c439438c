// Mover measures a move of a million small keys under traffic through two nodes.
// docs/reference/figures.md describes the method.
//
//	go run ./bench/mover [-keys 1000000] [-repeats 3]
package main

import (
	"context"
	"flag"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func key(tenant string, i int) string { return fmt.Sprintf("t:{%s}:%d", tenant, i) }

var value = strings.Repeat("v", 64)

func main() {
	keys := flag.Int("keys", 1_000_000, "how many keys the tenant has")
	rig.Main([]rig.Row{{
		Name: "move", Title: "A tenant moves there and back under traffic through two nodes",
		Run: func(b *rig.Bench) { thereAndBack(b, max(*keys, 1)) },
	}})
}

func thereAndBack(b *rig.Bench, keys int) {
	shard, big, etcd := testenv.StartRedis(b), testenv.StartRedis(b), testenv.StartEtcd(b, nil)
	config := testenv.Settings{
		"etcd":    []string{etcd.URL},
		"redis":   testenv.Settings{"shards": testenv.Settings{"a": shard.URL()}, "dedicated": testenv.Settings{"big": big.URL()}},
		"tenants": testenv.Settings{"key": "t:{<tenant>}:*"},
	}
	nodes := []*testenv.Node{testenv.StartNode(b, b.Binary, config), testenv.StartNode(b, b.Binary, config)}
	b.Fill(nodes[0].Addr, keys, func(i int) string { return key("acme", i) })
	client, err := heatsink.NewClient(nodes[0].URL, heatsink.Options{})
	b.Check(err)

	fmt.Printf("  no move: %v\n", during(b, nodes, keys, func() { time.Sleep(b.Duration) }))
	var rates []float64
	var worst load
	for i := range b.Repeats {
		var move heatsink.Move
		var phases string
		l := during(b, nodes, keys, func() { move, phases = run(b, client, []string{"big", "a"}[i%2]) })
		fmt.Printf("  to %s:%s; %d keys copied again, held for %.0f ms; %v\n", move.To, phases, move.Recopied, 1000*move.HeldSeconds, l)
		rates = append(rates, float64(keys)/l.elapsed.Seconds()/1000)
		worst.errors, worst.longest = worst.errors+l.errors, max(worst.longest, l.longest)
	}
	b.AtLeast("thousands of keys a second, from the check to the last deletion", rig.Quantile(rates, 0.5), 50)
	b.AtMost("errors", float64(worst.errors), 0)
	b.AtMost("the longest request of any run, ms", rig.Milliseconds(worst.longest), 100)
}

// run moves the tenant, and says how long each state lasted.
func run(b *rig.Bench, client *heatsink.Client, to string) (_ heatsink.Move, phases string) {
	ctx, began := context.Background(), time.Now()
	move, err := client.StartMove(ctx, heatsink.MoveRequest{Kind: apiv1.MoveTenant, Tenant: "acme", To: to})
	for state := "checking"; err == nil; move, err = client.Move(ctx, move.ID) {
		if move.State != state && move.State != apiv1.MoveQueued && move.State != apiv1.MoveSwitching {
			phases += fmt.Sprintf(" %s %.1f s", state, time.Since(began).Seconds())
			state, began = move.State, time.Now()
		}
		if move.Over() {
			break
		}
		time.Sleep(50 * time.Millisecond)
	}
	b.Check(err)
	if move.State != apiv1.MoveDone {
		b.Fatalf("the move ended as %+v", move)
	}
	return move, phases
}
