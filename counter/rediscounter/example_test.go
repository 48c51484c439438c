package rediscounter_test

import (
	"context"
	"fmt"
	"log"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/counter/rediscounter"
)

func Example() {
	ctx := context.Background()
	server, err := miniredis.Run() // stands in for your Redis
	check(err)
	defer server.Close()
	client := redis.NewClient(&redis.Options{Addr: server.Addr()})
	defer client.Close()
	store, err := rediscounter.Open(ctx, client, "app")
	check(err)

	likes, err := counter.New(ctx, store, "likes", counter.Options{})
	check(err)
	check(likes.AddWait(ctx, "cat", 3))
	total, err := likes.Get(ctx, "cat")
	check(err)
	fmt.Println(total)
	check(likes.Close(ctx))
	// Output: 3
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
