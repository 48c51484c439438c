// Tenants measures what a cap does for a flooding tenant's neighbours, and what
// recognising tenants costs. docs/reference/figures.md describes the method.
//
//	go run ./bench/tenants [-rows REGEXP] [-duration 2s] [-repeats 3]
package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	tenants = 100_000
	anyKey  = "t:" + rig.Number + ":cart"
	capRate = "1000/s"
)

func main() {
	rig.Main([]rig.Row{
		{Name: "flood", Title: "Neighbours' GETs while one tenant floods, with a cap of " + capRate + " and without", Run: flood},
		{Name: "many", Title: "Cold GETs of 100,000 tenants", Run: many},
	})
}

func keyOf(tenant int) string { return fmt.Sprintf("t:%07d:cart", tenant) }

// start returns a node that recognises tenants, and its client.
func start(b *rig.Bench, config testenv.Settings, shards ...*testenv.Redis) (rig.Subject, *heatsink.Client) {
	config["tenants"] = testenv.Settings{"key": "t:<tenant>:*"}
	node := b.Heatsink(config, shards...)
	api, err := heatsink.NewClient(node.Node.URL, heatsink.Options{})
	b.Check(err)
	return node, api
}

func limit(b *rig.Bench, api *heatsink.Client, tenant string) (id string) {
	made, err := api.Intervene(context.Background(), heatsink.InterventionRequest{Kind: "cap", Target: tenant, Params: map[string]string{"rate": capRate}})
	b.Check(err)
	return made.ID
}

func flood(b *rig.Bench) {
	node, api := start(b, testenv.Settings{}, testenv.StartRedis(b))
	b.Fill(node.Addr, tenants, keyOf)
	neighbours := rig.Gets(anyKey, tenants, 1)
	neighbours.Clients, neighbours.Every = 10, 2*time.Millisecond

	for _, shape := range []struct{ clients, depth int }{{50, 16}, {500, 1}, {50, 500}} {
		// Writes to many keys are what no cache absorbs.
		writes := rig.Repeated(shape.depth, 1, []string{"SET", "t:big:" + rig.Number, strings.Repeat("v", 64)}).Over(100_000)
		writes.Clients = shape.clients
		var quiet, capped, uncapped outcomes
		for range b.Repeats {
			quiet.add(b, node, neighbours, rig.Load{})
			uncapped.add(b, node, neighbours, writes)
			id := limit(b, api, "big")
			capped.add(b, node, neighbours, writes)
			_, err := api.Undo(context.Background(), id)
			b.Check(err)
		}
		fmt.Printf("  %-28s%9s%9s%16s%16s\n", fmt.Sprintf("%d connections, %d deep", shape.clients, shape.depth), "p50 ms", "p99 ms", "flood served/s", "refused/s")
		base := quiet.print("quiet")
		uncapped.print("uncapped")
		b.AtMost("neighbours' p99, capped against quiet", capped.print("capped")/base, 2)
	}
}

// outcomes has the neighbours' latency and the flood's rates, for each run.
type outcomes struct{ p50, p99, served, refused []float64 }

func (o *outcomes) add(b *rig.Bench, node rig.Subject, neighbours, flood rig.Load) {
	var r rig.Result
	served, refused := b.Beside(node, flood, func() { r = b.Measure(node, neighbours) })
	o.p50, o.p99, o.served, o.refused = append(o.p50, r.P50), append(o.p99, r.P99), append(o.served, served), append(o.refused, refused)
}

func (o *outcomes) print(name string) (p99 float64) {
	median := func(runs []float64) float64 { return rig.Quantile(runs, 0.5) }
	fmt.Printf("  %-28s%9.3f%9.3f%16.0f%16.0f\n", name, median(o.p50), median(o.p99), median(o.served), median(o.refused))
	return median(o.p99)
}

func many(b *rig.Bench) {
	shards := []*testenv.Redis{testenv.StartRedis(b), testenv.StartRedis(b)}
	off := b.Heatsink(nil, shards...)
	b.Fill(off.Addr, tenants, keyOf)
	seen, _ := start(b, testenv.Settings{}, shards...)

	full, api := start(b, testenv.Settings{"shells": testenv.Settings{"one": testenv.Settings{"shards": []string{"a"}}, "two": testenv.Settings{"shards": []string{"b"}}}}, shards...)
	homes := make([]heatsink.Assignment, tenants)
	for i := range homes {
		homes[i] = heatsink.Assignment{Tenant: fmt.Sprintf("%07d", i), Shell: new([]string{"one", "two"}[i%2])}
	}
	ctx, cancel := context.WithTimeout(context.Background(), testenv.Patience)
	defer cancel()
	_, err := api.Assign(ctx, homes...)
	b.Check(err)
	limit(b, api, "0000007")

	// The difference is small beside the machine's swings, which many short runs even out.
	b.Duration, b.Repeats = b.Duration/4, b.Repeats*4
	for _, depth := range []int{16, 1} {
		l := rig.Gets(anyKey, tenants, depth)
		r := b.Compare(rig.Try("tenants off", off, l), rig.Try("tenants.key", seen, l), rig.Try("and shells, and a cap", full, l))
		b.AtMost(fmt.Sprintf("CPU against tenants off, %d deep", depth), r[1].CPU/r[0].CPU, 1.05)
		b.AtMost(fmt.Sprintf("the same with shells and a cap, %d deep", depth), r[2].CPU/r[0].CPU, 1.05)
	}
	fmt.Printf("  resident MB: %.0f, %.0f and %.0f\n", megabytes(off), megabytes(seen), megabytes(full))
}

func megabytes(s rig.Subject) float64 { return float64(s.Process.Memory()) / 1e6 }
