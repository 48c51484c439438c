package heatsink_test

import (
	"context"
	"fmt"
	"log"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/spreadid"
)

// Generators that lease from one pool get machine IDs of their own.
func ExampleClient_MachineIDs() {
	url, stop := startExampleServer()
	defer stop()
	client, err := heatsink.NewClient(url, heatsink.Options{})
	if err != nil {
		log.Panic(err)
	}
	ctx := context.Background()

	first, err := spreadid.New(ctx, client.MachineIDs("orders"), spreadid.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer first.Close()
	second, err := spreadid.New(ctx, client.MachineIDs("orders"), spreadid.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer second.Close()

	for _, ids := range []*spreadid.Generator{first, second} {
		id, err := ids.Next(ctx)
		if err != nil {
			log.Panic(err)
		}
		fmt.Println("machine", spreadid.DefaultLayout().Decode(id).Machine)
	}
	// Output:
	// machine 0
	// machine 1
}
