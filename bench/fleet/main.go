// Fleet measures what a node sends to etcd and gets from it, in a small fleet and a large one.
//
//	go run ./bench/fleet [-rows REGEXP] [-released PROGRAM]
package main

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/test/testenv"
)

const (
	small, large = 10, 100
	// metered is how many nodes are measured: the last to start, so none adds up reports.
	metered = 5
	// span is a whole number of each thing that a node does now and then.
	span = 10 * time.Second
)

func main() {
	rig.Main([]rig.Row{
		{Name: "boards", Title: "Bytes a second between an ordinary node's board and etcd", Run: boards},
		{Name: "nodes", Title: "Bytes a second between an ordinary node, as a whole process, and etcd", Run: processes},
	})
}

func processes(b *rig.Bench) {
	fmt.Printf("  %-24s%12s%12s%12s%12s\n", "", "idle, sent", "received", "busy, sent", "received")
	for _, nodes := range []int{small, 2 * small} {
		if b.Released != "" {
			measure(b, b.Released, "released", nodes)
		}
		measure(b, b.Binary, "current", nodes)
	}
}

// measure prints the bytes a second of an ordinary node.
func measure(b *rig.Bench, binary, name string, count int) {
	ok := b.Scoped(func(b *rig.Bench) {
		etcd, redis := testenv.StartEtcd(b, nil), testenv.StartRedis(b)
		m := startMeter(b, etcd.Addr)
		nodes := make([]*testenv.Node, count)
		for i := range nodes {
			url := etcd.URL
			if i >= count-metered {
				url = "http://" + m.addr
			}
			nodes[i] = testenv.StartNode(b, binary, testenv.Settings{
				"etcd": []string{url}, "node": fmt.Sprint("node-", i), "redis": testenv.Shards(redis.URL()),
				"tenants": testenv.Settings{"key": "t:<tenant>:*"},
			}, "GOMAXPROCS=1")
		}
		api, err := heatsink.NewClient(nodes[0].URL, heatsink.Options{})
		b.Check(err)
		limit := heatsink.InterventionRequest{Kind: "cap", Target: "0", Params: map[string]string{"rate": "100000/s"}}
		_, err = api.Intervene(context.Background(), limit)
		b.Check(err)

		idleSent, idleReceived := m.rates()
		ctx, stop := context.WithCancel(context.Background())
		var clients sync.WaitGroup
		defer clients.Wait()
		defer stop()
		for _, node := range nodes {
			conn, err := net.Dial("tcp", node.Addr)
			b.Check(err)
			clients.Go(func() { _, _ = io.Copy(io.Discard, conn) })
			clients.Go(func() { read(ctx, conn) })
		}
		sent, received := m.rates()

		top, err := api.Top(ctx, heatsink.TopOptions{})
		b.Check(err)
		tenants, err := api.Tenants(ctx, heatsink.TenantOptions{})
		b.Check(err)
		if len(top.Nodes) != count || tenants.Total.Requests < float64(count*readsEach/2) {
			b.Fatalf("of %d nodes, %d report, and %.0f reads a second", count, len(top.Nodes), tenants.Total.Requests)
		}
		fmt.Printf("  %-24s%12.0f%12.0f%12.0f%12.0f\n",
			fmt.Sprintf("%s, %d nodes", name, count), idleSent, idleReceived, sent, received)
	})
	if !ok {
		b.Fatalf("could not measure %d nodes", count)
	}
}

// readsEach is a node's reads a second: more keys and tenants than a report holds.
const readsEach = 400

func read(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	const batches = 2
	for clock.Sleep(ctx, time.Second/batches) == nil {
		var batch strings.Builder
		for range readsEach / batches {
			key := fmt.Sprintf("t:%d:cart:%d", int(rand.ExpFloat64()*300), rand.IntN(1000))
			fmt.Fprintf(&batch, "*2\r\n$3\r\nGET\r\n$%d\r\n%s\r\n", len(key), key)
		}
		if _, err := io.WriteString(conn, batch.String()); err != nil {
			return
		}
	}
}

// A meter passes connections on to etcd, and counts their bytes.
type meter struct {
	addr           string
	sent, received counter
}

type counter struct{ atomic.Int64 }

func (c *counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}

func startMeter(b *rig.Bench, etcd string) *meter {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	b.Check(err)
	b.Cleanup(func() { _ = listener.Close() })
	m := &meter{addr: listener.Addr().String()}
	pass := func(to, from net.Conn, count *counter) {
		defer to.Close()
		_, _ = io.Copy(to, io.TeeReader(from, count))
	}
	go func() {
		for {
			node, err := listener.Accept()
			if err != nil {
				return
			}
			server, err := net.Dial("tcp", etcd)
			if err != nil {
				_ = node.Close()
				continue
			}
			go pass(server, node, &m.sent)
			go pass(node, server, &m.received)
		}
	}()
	return m
}

// rates waits for the fleet to settle, and returns the bytes a second of one node.
func (m *meter) rates() (sent, received float64) {
	time.Sleep(3 * time.Second)
	m.sent.Store(0)
	m.received.Store(0)
	time.Sleep(span)
	each := span.Seconds() * metered
	return float64(m.sent.Load()) / each, float64(m.received.Load()) / each
}
