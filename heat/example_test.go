package heat_test

import (
	"fmt"
	"log"
	"time"

	"github.com/heatsink/heatsink/heat"
)

func Example() {
	tracker, err := heat.New(heat.Options{Threshold: 1000})
	if err != nil {
		log.Fatal(err)
	}

	now := time.Now()
	batch := tracker.Begin(now)
	batch.Record(heat.Access{Key: []byte("link:viral"), Shard: "a", Reads: 2900})
	batch.Record(heat.Access{Key: []byte("link:quiet"), Shard: "b", Reads: 90, Writes: 10})
	batch.End()

	fmt.Println("hot:", tracker.Hot().Keys())
	summary := tracker.Summary(now, "a", "b", "c")
	for _, k := range summary.Keys {
		fmt.Printf("%s on %s: %.0f/s\n", k.Key, k.Shard, k.Requests())
	}
	fmt.Printf("skew: %.1f\n", summary.Skew())
	// Output:
	// hot: [link:viral]
	// link:viral on a: 2900/s
	// link:quiet on b: 100/s
	// skew: 2.9
}

// A key that leads in no single process can lead in sum.
func ExampleMerge() {
	reads := func(key string, rate float64) heat.KeyLoad {
		return heat.KeyLoad{Key: key, Load: heat.Load{Reads: rate}}
	}
	fleet := heat.Merge(
		heat.Summary{Keys: []heat.KeyLoad{reads("east", 900), reads("everywhere", 600)}},
		heat.Summary{Keys: []heat.KeyLoad{reads("west", 800), reads("everywhere", 700)}},
	)
	for _, k := range fleet.Keys {
		fmt.Println(k.Key, k.Reads)
	}
	// Output:
	// everywhere 1300
	// east 900
	// west 800
}
