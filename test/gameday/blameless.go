package main

import (
	"compress/gzip"
	"encoding/csv"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// blameless makes the store unhealthy in a way that is nobody's fault.
func blameless(t testenv.T, p plan, name string, inject func(*rig, *crew)) bool {
	r := startRig(t, p.binary, rigOptions{protected: true, record: p.record != ""})
	c := r.ordinary()
	time.Sleep(p.warm)
	inject(r, c)
	time.Sleep(p.lasts)
	r.record(p.record, name)
	incidents := r.incidents()
	describe(incidents)
	var s score
	s.target(slices.ContainsFunc(incidents, func(in heatsink.Incident) bool { return in.Kind == apiv1.IncidentStore }), "the store's trouble is an incident")
	s.target(len(r.actions()) == 0, "no action against any tenant or job: %d", len(r.actions()))
	return !s.missed
}

func evenRise(t testenv.T, p plan) bool {
	return blameless(t, p, "even-rise", func(r *rig, _ *crew) { r.speed.Store(5) })
}

// noCulprit runs a migration that is no job, and that does not ask the throttler.
func noCulprit(t testenv.T, p plan) bool {
	return blameless(t, p, "no-culprit", func(r *rig, c *crew) {
		for range 2 {
			c.every(200*time.Millisecond, func() {
				_, _ = r.db.Primary.DB.ExecContext(c.ctx, "INSERT INTO imports VALUES (SLEEP(0.2))") // the incident shows that it ran
			})
		}
	})
}

// traces plays real traffic, one trace after another, on top of the ordinary day.
func traces(t testenv.T, p plan) bool {
	if os.Getenv("HEATSINK_CORPUS") == "" {
		fmt.Println("SKIPPED: HEATSINK_CORPUS does not name a folder of traces")
		return true
	}
	var keys []string
	for _, name := range []string{"nasa-http", "shop-web12", "orm-busy"} {
		keys = append(keys, readTrace(t, testenv.Corpus(t, "traces/"+name+".csv.gz"))...)
	}
	r := startRig(t, p.binary, rigOptions{protected: true})
	c := r.ordinary()
	time.Sleep(p.warm)

	var next, answered atomic.Int64
	sent := make(chan struct{})
	finish := sync.OnceFunc(func() { close(sent) })
	began := time.Now()
	for _, node := range r.nodes {
		c.pipeline(node.Addr, 20*time.Millisecond, func() (commands [][]string) {
			const batch = 100
			end := int(next.Add(batch))
			if end >= len(keys)+2*batch {
				finish()
			}
			for _, key := range keys[min(end-batch, len(keys)):min(end, len(keys))] {
				commands = append(commands, []string{"GET", key})
			}
			return commands
		}, func([]string) { answered.Add(1) })
	}
	<-sent
	describe(r.incidents())
	var s score
	s.target(len(r.actions()) == 0 && answered.Load() > 0, "no action against any tenant or job: %d, in %d requests at %.0f a second",
		len(r.actions()), answered.Load(), float64(answered.Load())/time.Since(began).Seconds())
	return !s.missed
}

// readTrace returns a trace's keys. A client, or else the part of a key before its colon, stands for a tenant.
func readTrace(t testenv.T, path string) (keys []string) {
	file, err := os.Open(path)
	must(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	must(t, err)
	rows, err := csv.NewReader(text).ReadAll()
	must(t, err)
	key, client := slices.Index(rows[0], "key"), slices.Index(rows[0], "client")
	for _, row := range rows[1:] {
		switch {
		case client >= 0:
			keys = append(keys, "t:"+row[client]+":"+row[key])
		case strings.Contains(row[key], ":"):
			keys = append(keys, "t:"+row[key])
		default:
			keys = append(keys, row[key])
		}
	}
	return keys
}
