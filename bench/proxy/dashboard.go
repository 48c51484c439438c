package main

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/bench/internal/rig"
	"github.com/heatsink/heatsink/test/testenv"
)

// dashboard compares a node whose page is open with one whose page is not.
func dashboard(b *rig.Bench) {
	shards := []*testenv.Redis{testenv.StartRedis(b), testenv.StartRedis(b)}
	start := func() rig.Subject {
		jobs := testenv.StartRedis(b)
		for i := range 1000 {
			job := fmt.Sprintf(`{"class":"Job%d","args":[%d],"queue":"default","jid":"%024d"}`, i%10, i%100, i)
			jobs.Do("LPUSH", "queue:default", job)
		}
		jobs.Do("SADD", "queues", "default")
		return b.Heatsink(testenv.Settings{
			"tenants": testenv.Settings{"key": "t:<tenant>:*"},
			"jobs":    testenv.Settings{"redis": jobs.URL(), "tenant": testenv.Settings{"default": "args.0"}},
			"stores": testenv.Settings{"main": testenv.Settings{
				"primary": jobs.URL(),
				"signals": testenv.Settings{"clients": testenv.Settings{"query": "connected_clients", "max": 500}},
			}},
		}, shards...)
	}
	closed, open := start(), start()
	b.Fill(closed.Addr, coldKeys, func(i int) string { return fmt.Sprintf("t:%07d:cart", i) })

	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	var browsers errgroup.Group
	for _, view := range []string{"overview", "keys", "stores"} {
		browsers.Go(func() error { return browse(ctx, open.Node.URL+"/dashboard/"+view) })
	}
	// Whole seconds hold the same number of refreshes, and more runs even out the machine's swings.
	b.Duration, b.Repeats = time.Second, b.Repeats*5
	l := rig.Gets("t:"+rig.Number+":cart", coldKeys, 16)
	r := b.Compare(rig.Try("no page open", closed, l), rig.Try("three pages open", open, l))
	leave()
	b.Check(browsers.Wait())
	b.AtMost("CPU against no page open", r[1].CPU/r[0].CPU, 1.05)
}

// browse fetches a view each second, as the page does.
func browse(ctx context.Context, url string) error {
	for tick := time.Tick(time.Second); ctx.Err() == nil; <-tick {
		reply, err := http.Get(url)
		if err != nil {
			return err
		}
		_, err = io.Copy(io.Discard, reply.Body)
		_ = reply.Body.Close()
		if err != nil || reply.StatusCode != http.StatusOK {
			return fmt.Errorf("%s: %s: %w", url, reply.Status, err)
		}
	}
	return nil
}
