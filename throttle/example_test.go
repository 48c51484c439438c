package throttle_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/throttle"
)

// standIn plays a Heatsink server that refuses the second check.
func standIn() *httptest.Server {
	var checks atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprintf(w, `{"ok": %v, "reason": "lag on db2:3306 is 1.4, over 1", "wait_seconds": 0.01}`, checks.Add(1) != 2)
	}))
}

func Example() {
	server := standIn()
	defer server.Close()

	client, err := heatsink.NewClient(server.URL, heatsink.Options{})
	if err != nil {
		log.Panic(err)
	}
	gate := throttle.New(client, throttle.Request{App: "backfill", Store: "main"}, throttle.Options{
		OnWait: func(v throttle.Verdict) { fmt.Println("waiting:", v.Reason) },
	})
	for batch := range 2 {
		if err := gate.Wait(context.Background()); err != nil {
			log.Panic(err)
		}
		fmt.Println("writing batch", batch)
	}
	// Output:
	// writing batch 0
	// waiting: lag on db2:3306 is 1.4, over 1
	// writing batch 1
}

// Work that matters more than lag can go on while the throttler is away.
func ExampleOptions_failOpen() {
	server := standIn()
	server.Close()

	client, err := heatsink.NewClient(server.URL, heatsink.Options{})
	if err != nil {
		log.Panic(err)
	}
	gate := throttle.New(client, throttle.Request{App: "billing", Store: "main"}, throttle.Options{FailOpen: true})
	fmt.Println(gate.Wait(context.Background()))
	// Output: <nil>
}
