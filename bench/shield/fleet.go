package main

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/test/testenv"
)

const instanceCount = 40

// fleets has a Redis stand for the database, and asks it how many queries it ran.
func fleets(t testenv.T, duration time.Duration) {
	database := testenv.StartRedis(t)
	database.Do("SET", key, "https://example.com/launch")
	client := redis.NewClient(&redis.Options{Addr: database.Addr, PoolSize: instanceCount})
	defer client.Close()
	load := func(ctx context.Context, key string) (string, error) { return client.Get(ctx, key).Result() }

	measure := func(peers []*shield.Peers) (queries, reads float64) {
		var instances []*shield.Shield[string]
		for _, p := range peers {
			s, err := shield.New(load, shield.Options{Name: "links", Peers: p})
			check(t, err)
			instances = append(instances, s)
		}
		defer readFlatOut(t, instances)()
		time.Sleep(2 * time.Second)
		calls, start, before := database.Calls("get"), time.Now(), gets(instances)
		time.Sleep(duration)
		calls = database.Calls("get") - calls
		seconds := time.Since(start).Seconds()
		return float64(calls) / seconds, (gets(instances) - before) / seconds
	}
	queries, reads := measure(startPeers(t))
	fmt.Printf("One key, %d instances, with peers: %.2f queries a second for %.1f million reads %s\n",
		instanceCount, queries, reads/1e6, verdict("about 1", queries <= 1.25))
	queries, reads = measure(make([]*shield.Peers, instanceCount))
	fmt.Printf("One key, %d instances, without: %.1f queries a second for %.1f million reads %s\n",
		instanceCount, queries, reads/1e6, verdict("about 40", queries <= 1.25*instanceCount))
}

// startPeers gives each instance an HTTP server on loopback.
func startPeers(t testenv.T) (all []*shield.Peers) {
	var urls []string
	var muxes []*http.ServeMux
	for range instanceCount {
		mux := http.NewServeMux()
		server := httptest.NewServer(mux)
		t.Cleanup(server.Close)
		urls, muxes = append(urls, server.URL), append(muxes, mux)
	}
	for i, self := range urls {
		peers, err := shield.NewPeers(shield.PeerOptions{Self: self, URLs: urls, Secret: "a secret for this benchmark"})
		check(t, err)
		muxes[i].Handle("/", peers)
		all = append(all, peers)
	}
	return all
}
