package redistier_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/shield/redistier"
)

func Example() {
	ctx := context.Background()
	server, err := miniredis.Run() // stands in for your Redis
	if err != nil {
		log.Panic(err)
	}
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()

	tier, err := redistier.New(map[string]redis.UniversalClient{"main": client},
		redistier.Options{Timeout: 10 * time.Second})
	if err != nil {
		log.Panic(err)
	}
	instance := func() *shield.Shield[string] {
		bios, err := shield.New(func(_ context.Context, user string) (string, error) {
			fmt.Println("querying", user)
			return "Sings.", nil
		}, shield.Options{Name: "bios", Tier: tier})
		if err != nil {
			log.Panic(err)
		}
		return bios
	}
	east, west := instance(), instance()
	defer east.Close()
	defer west.Close()

	fmt.Println(east.Get(ctx, "star"))
	fmt.Println(west.Get(ctx, "star"))
	if err := east.Set(ctx, "star", "Sings and acts."); err != nil { // after the row is updated
		log.Panic(err)
	}
	fmt.Println(west.Get(ctx, "star"))
	// Output:
	// querying star
	// Sings. <nil>
	// Sings. <nil>
	// Sings and acts. <nil>
}
