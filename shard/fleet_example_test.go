package shard_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heatsink/heatsink/shard"
)

func ExampleFleet() {
	ctx := context.Background()
	// A store is usually a *sql.DB or a pool. Any type will do.
	stores := map[string]string{"a": "db-a.internal", "b": "db-b.internal", "big": "db-big.internal"}
	fleet, err := shard.NewFleet(ctx, stores, shard.FleetOptions{
		Ranges: []shard.Range{{First: 0, Last: 127, Store: "a"}, {First: 128, Last: 255, Store: "b"}},
		Pins:   map[string]string{"megacorp": "big"},
		Spread: []string{"chatty"},
	})
	if err != nil {
		log.Panic(err)
	}
	defer fleet.Close()

	for _, m := range [][2]string{{"acme", "general"}, {"acme", "random"}, {"megacorp", "general"}, {"chatty", "general"}, {"chatty", "random"}} {
		tenant, channel := m[0], m[1]
		err := fleet.Write(ctx, tenant, channel, func(_ context.Context, p shard.Place[string]) error {
			fmt.Printf("%s #%s: messages_%d on %s\n", tenant, channel, p.Shard, p.DB)
			return nil
		})
		if err != nil {
			log.Panic(err)
		}
	}
	// Output:
	// acme #general: messages_62 on db-a.internal
	// acme #random: messages_62 on db-a.internal
	// megacorp #general: messages_230 on db-big.internal
	// chatty #general: messages_72 on db-a.internal
	// chatty #random: messages_234 on db-b.internal
}
