package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// culprit is the tenant behind every incident. It is one of the smallest.
const culprit = "acme"

// biggest is the tenant that does the most, and no harm.
const biggest = "globex"

// A crew is clients that work until it is stopped.
type crew struct {
	ctx  context.Context
	stop func()
	wg   sync.WaitGroup
}

func newCrew(t testenv.T) *crew {
	ctx, cancel := context.WithCancel(context.Background())
	c := &crew{ctx: ctx}
	c.stop = func() {
		cancel()
		c.wg.Wait()
	}
	t.Cleanup(c.stop)
	return c
}

// every calls f once a period. As with a user who waits for a page, a turn missed is not made up.
func (c *crew) every(period time.Duration, f func()) {
	c.wg.Go(func() {
		time.Sleep(rand.N(min(period, time.Second))) // so that clients do not march in step
		for tick := time.Tick(period); c.ctx.Err() == nil; {
			f()
			select {
			case <-tick:
			case <-c.ctx.Done():
			}
		}
	})
}

// pipeline sends a batch of commands each period, and tells done which of them succeeded. It dials again after a failure.
func (c *crew) pipeline(addr string, period time.Duration, batch func() [][]string, done func(command []string)) {
	var conn *testenv.RedisConn
	c.every(period, func() {
		if conn == nil {
			socket, err := (&net.Dialer{}).DialContext(c.ctx, "tcp", addr)
			if err != nil {
				return
			}
			context.AfterFunc(c.ctx, func() { _ = socket.Close() })
			conn = testenv.NewRedisConn(socket)
		}
		commands := batch()
		err := conn.Send(commands...)
		for i := 0; err == nil && i < len(commands); i++ {
			var reply testenv.Reply
			reply, err = conn.Receive()
			if err == nil && !reply.IsError() && done != nil {
				done(commands[i])
			}
		}
		if err != nil {
			_ = conn.Close()
			conn = nil
		}
	})
}

func repeat(n int, command func() []string) [][]string {
	commands := make([][]string, n)
	for i := range commands {
		commands[i] = command()
	}
	return commands
}

// A tally counts events by the tenth of a second.
type tally struct {
	mu     sync.Mutex
	counts map[int64]int
}

func (t *tally) add(at time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.counts == nil {
		t.counts = map[int64]int{}
	}
	t.counts[at.UnixMilli()/100]++
}

func (t *tally) rate(from, to time.Time) float64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	first, last, sum := from.UnixMilli()/100, to.UnixMilli()/100, 0
	for i := first; i < last; i++ {
		sum += t.counts[i]
	}
	return 10 * float64(sum) / float64(last-first)
}

// browse has a tenant read and write keys on every shard through both nodes, in pages of some requests.
func (r *rig) browse(c *crew, tenant string, perSecond int) {
	const period = 20 * time.Millisecond
	for _, node := range r.nodes {
		c.pipeline(node.Addr, period, func() [][]string {
			return repeat(perSecond/100*int(r.speed.Load()), func() []string {
				key := fmt.Sprintf("t:%s:%d", tenant, rand.N(10_000))
				if rand.N(5) == 0 {
					return []string{"SET", key, "value"}
				}
				return []string{"GET", key}
			})
		}, func([]string) {
			if tenant != culprit {
				r.requests.add(time.Now())
			}
		})
	}
}

// enqueue adds jobs at a steady rate, through both nodes.
func (r *rig) enqueue(c *crew, class, tenant string, perSecond int) {
	each := max(1, perSecond/100)
	for _, addr := range r.jobAddrs {
		labels := map[string]string{} // by payload
		c.pipeline(addr, time.Duration(len(r.jobAddrs)*each)*time.Second/time.Duration(perSecond), func() [][]string {
			clear(labels)
			return append(repeat(each*int(r.speed.Load()), func() []string {
				label := strconv.FormatInt(r.labels.Add(1), 10)
				key, payload := r.job(class, tenant, label)
				labels[payload] = label
				return []string{"LPUSH", key, payload}
			}), []string{"SADD", "queues", "default"})
		}, func(command []string) {
			if command[0] == "LPUSH" {
				r.mu.Lock()
				defer r.mu.Unlock()
				r.enqueued = append(r.enqueued, labels[command[2]])
				if tenant == culprit {
					r.culpritsJobs.add(time.Now())
				}
			}
		})
	}
}

// edit has users write to the primary, and wait until they can read that from the replica.
func (r *rig) edit(c *crew) {
	for range 8 {
		c.every(500*time.Millisecond, func() {
			var position string
			var timedOut int
			_, err := r.db.Primary.DB.ExecContext(c.ctx, "INSERT INTO notes VALUES (1)")
			if err == nil {
				err = r.db.Primary.DB.QueryRowContext(c.ctx, "SELECT @@gtid_binlog_pos").Scan(&position)
			}
			if err == nil {
				err = r.db.Replicas[0].DB.QueryRowContext(c.ctx, "SELECT MASTER_GTID_WAIT(?, 2)", position).Scan(&timedOut)
			}
			if err == nil && timedOut == 0 {
				r.writes.add(time.Now())
			}
		})
	}
}

// ordinary starts the traffic of a normal day. The biggest
// tenant runs ten times as many jobs as the culprit enqueues at its worst.
func (r *rig) ordinary() *crew {
	c := newCrew(r)
	r.browse(c, biggest, 1000)
	r.browse(c, "initech", 200)
	r.browse(c, culprit, 100)
	if r.celery { // A task costs several times the processor time of a Sidekiq job.
		r.enqueue(c, "SyncJob", biggest, 130)
	} else {
		r.enqueue(c, "SyncJob", biggest, 320)
	}
	for _, tenant := range []string{"initech", culprit} {
		r.enqueue(c, "ImportJob", tenant, 1)
		r.enqueue(c, "ReportJob", tenant, 10)
	}
	r.edit(c)
	return c
}
