package demo

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	runawayClass, runawayTenant = "ExportJob", "globex"

	queue       = "queue:default"
	jobTick     = 200 * time.Millisecond
	workerCount = 4
	mailJobs    = 2 // for each tick: 10 a second
	runawayJobs = 4 // 20 a second, where one is usual
	// What the replica takes to apply a job's writes.
	mailCost, exportCost = 5 * time.Millisecond, 90 * time.Millisecond
)

// job is the part of Sidekiq's payload that matters here.
type job struct {
	Class string   `json:"class"`
	Args  []string `json:"args"`
	Queue string   `json:"queue"`
	JID   string   `json:"jid"`
}

// workers enqueue and fetch as Sidekiq does.
type workers struct {
	redis    *redis.Client
	database *database
	runaway  atomic.Bool

	ticks         int // owned by enqueue's caller
	enqueued, ran atomic.Int64
}

func (w *workers) enqueue(ctx context.Context) error {
	var payloads []any
	add := func(n int, class, tenant string) {
		for range n {
			payload, _ := json.Marshal(job{class, []string{tenant}, "default", rand.Text()}) // strings always encode
			payloads = append(payloads, payload)
		}
	}
	add(mailJobs, "MailJob", "initech")
	w.ticks++
	if w.runaway.Load() {
		add(runawayJobs, runawayClass, runawayTenant)
	} else if w.ticks%int(time.Second/jobTick) == 0 {
		add(1, runawayClass, runawayTenant)
	}
	pipe := w.redis.Pipeline()
	pipe.SAdd(ctx, "queues", "default")
	pipe.LPush(ctx, queue, payloads...)
	if _, err := pipe.Exec(ctx); err != nil {
		return fmt.Errorf("enqueuing failed: %w", err)
	}
	w.enqueued.Add(int64(len(payloads)))
	return nil
}

func (w *workers) work(ctx context.Context) error {
	fetched, err := w.redis.BRPop(ctx, time.Second, queue).Result()
	if errors.Is(err, redis.Nil) {
		return nil
	} else if err != nil {
		return fmt.Errorf("a worker failed: %w", err)
	}
	var j job
	if json.Unmarshal([]byte(fetched[1]), &j) == nil && j.Class == runawayClass {
		w.database.write(exportCost)
	} else {
		w.database.write(mailCost)
	}
	w.ran.Add(1)
	return nil
}

// database stands for a primary whose replica applies writes one after another.
type database struct {
	mu       sync.Mutex
	caughtUp time.Time // when the replica will have applied all that was written
}

func (d *database) write(cost time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.caughtUp = time.Now().Add(max(0, time.Until(d.caughtUp)) + cost)
}

// ServeHTTP gives the lag as Prometheus would.
func (d *database) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	d.mu.Lock()
	lag := max(0, time.Until(d.caughtUp))
	d.mu.Unlock()
	const sample = `{"metric": {"instance": "replica-1"}, "value": [0, "%f"]}`
	_, _ = fmt.Fprintf(w, `{"data": {"resultType": "vector", "result": [`+sample+`]}}`, lag.Seconds())
}
