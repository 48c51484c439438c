package keys

import (
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAShardsWaitShowsInTheSample(t *testing.T) {
	redis := testenv.StartRedis(t)
	b, err := backend.Open(t.Context(), backend.Options{Shards: map[string]string{"a": redis.URL()}})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := proxy.New(proxy.Options{Backend: b})
	var serving sync.WaitGroup
	defer serving.Wait()
	serving.Go(func() { _ = server.Serve(port) })
	defer func() { _ = server.Shutdown(t.Context()) }()

	var meter queueMeter
	await := func(what string, slow bool) {
		testenv.Eventually(t, what, func() error {
			if waits := meter.waits(b.Topology().Shards); waits["a"] > 0 != slow {
				return fmt.Errorf("the waits are %v", waits)
			}
			return nil
		})
	}
	conn := testenv.DialRedis(t, port.Addr().String())
	if _, err := conn.Do("LPUSH", "list", "x"); err != nil { // The client signs in with its first command.
		t.Fatal(err)
	}
	redis.Freeze()
	defer redis.Resume()
	if err := conn.Send(slices.Repeat([][]string{{"LPUSH", "list", "x"}}, minQueue)...); err != nil {
		t.Fatal(err)
	}
	await("a queue", true)
	redis.Resume()
	await("the queue to go", false)
}
