package heatsink_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/config"
	"github.com/heatsink/heatsink/internal/server"
)

// Pin a key ahead of a launch, and take the pin away again.
func ExampleClient_Intervene() {
	url, stop := startExampleServer()
	defer stop()
	ctx := context.Background()

	client, err := heatsink.NewClient(url, heatsink.Options{Actor: "deploy-bot"})
	if err != nil {
		log.Panic(err)
	}
	pin, err := client.Intervene(ctx, heatsink.InterventionRequest{
		Kind: "pin", Target: "link:launch", For: 2 * time.Hour, Reason: "announcement at noon",
	})
	if err != nil {
		log.Panic(err)
	}
	fmt.Println(pin.Target, "is pinned for", pin.ExpiresAt.Sub(pin.CreatedAt))

	if _, err := client.Undo(ctx, pin.ID); err != nil {
		log.Panic(err)
	}
	history, err := client.History(ctx)
	if err != nil {
		log.Panic(err)
	}
	for _, event := range history {
		fmt.Println(event.Action, "by", event.Actor)
	}
	// Output:
	// link:launch is pinned for 2h0m0s
	// undone by deploy-bot
	// created by deploy-bot
}

func ExampleClient_Shards() {
	url, stop := startExampleServer()
	defer stop()

	client, err := heatsink.NewClient(url, heatsink.Options{})
	if err != nil {
		log.Panic(err)
	}
	list, err := client.Shards(context.Background())
	if err != nil {
		log.Panic(err)
	}
	for _, shard := range list.Shards {
		fmt.Println(shard.Name, "owns", shard.Slots, "slots; up:", shard.Up)
	}
	// Output: main owns 16384 slots; up: true
}

// Tell a refusal from a server that could not be reached.
func ExampleError() {
	url, stop := startExampleServer()
	defer stop()

	client, err := heatsink.NewClient(url, heatsink.Options{})
	if err != nil {
		log.Panic(err)
	}
	_, err = client.Undo(context.Background(), "k3xq7mwz2a")
	if refusal, ok := errors.AsType[*heatsink.Error](err); ok {
		fmt.Println(refusal.Status, refusal.Detail)
	}
	// Output: 404 no intervention is in force with the id "k3xq7mwz2a"
}

// startExampleServer stands for "heatsink serve --redis URL".
func startExampleServer() (url string, stop func()) {
	dir, dirErr := os.MkdirTemp("", "heatsink-example-")
	redis, err := miniredis.Run()
	if err := errors.Join(dirErr, err); err != nil {
		log.Panic(err)
	}
	cfg, err := config.Load("", func(cfg *config.Config) error {
		shard, err := config.ParseURL(redis.Addr())
		cfg.UseShards(map[string]config.URL{"main": shard})
		cfg.Listen, cfg.HTTP, cfg.Data, cfg.Token = "127.0.0.1:0", "127.0.0.1:0", dir, ""
		return err
	})
	if err != nil {
		log.Panic(err)
	}
	ctx, cancel := context.WithCancel(context.Background())
	node, err := server.New(ctx, server.Options{Config: cfg, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		log.Panic(err)
	}
	var running sync.WaitGroup
	running.Go(func() { _ = node.Run(ctx) })
	return node.URL(), func() {
		cancel()
		running.Wait()
		redis.Close()
		_ = os.RemoveAll(dir)
	}
}
