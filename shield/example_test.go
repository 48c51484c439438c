package shield_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/heatsink/heatsink/shield"
)

func Example() {
	ctx := context.Background()
	database := map[string]string{"launch": "https://example.com/v1"}
	links, err := shield.New(func(_ context.Context, code string) (string, error) {
		url, ok := database[code]
		if !ok {
			return "", shield.ErrNotFound
		}
		return url, nil
	}, shield.Options{Threshold: 1, TTL: time.Minute}) // by default, keys read 100 times a second are kept for a second
	if err != nil {
		log.Panic(err)
	}
	defer links.Close()

	for range 10_000 {
		_, _ = links.Get(ctx, "launch")
	}
	fmt.Printf("%+v\n", links.Stats())

	database["launch"] = "https://example.com/v2"
	if err := links.Invalidate(ctx, "launch"); err != nil {
		log.Panic(err)
	}
	fmt.Println(links.Get(ctx, "launch"))

	_, err = links.Get(ctx, "typo")
	fmt.Println(errors.Is(err, shield.ErrNotFound))
	// Output:
	// {Gets:10000 Loads:1 Failures:0}
	// https://example.com/v2 <nil>
	// true
}

// Three instances of a service make one query between them.
func ExamplePeers() {
	var urls []string
	var muxes []*http.ServeMux
	for range 3 {
		mux := http.NewServeMux()
		server := httptest.NewServer(mux)
		defer server.Close()
		urls, muxes = append(urls, server.URL+"/shield"), append(muxes, mux)
	}

	var instances []*shield.Shield[int]
	for i, self := range urls {
		peers, err := shield.NewPeers(shield.PeerOptions{Self: self, URLs: urls, Secret: "from the environment",
			Timeout: 10 * time.Second})
		if err != nil {
			log.Panic(err)
		}
		muxes[i].Handle("/shield", peers)
		followers, err := shield.New(func(_ context.Context, user string) (int, error) {
			fmt.Println("counting the followers of", user)
			return 31_000_000, nil
		}, shield.Options{Name: "followers", Peers: peers, Threshold: 1, TTL: time.Minute})
		if err != nil {
			log.Panic(err)
		}
		defer followers.Close()
		instances = append(instances, followers)
	}

	for _, followers := range instances {
		fmt.Println(followers.Get(context.Background(), "star"))
	}
	// Output:
	// counting the followers of star
	// 31000000 <nil>
	// 31000000 <nil>
	// 31000000 <nil>
}
