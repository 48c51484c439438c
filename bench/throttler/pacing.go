package main

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/test/testenv"
)

const (
	writers = 8
	// retry is how long freno-client sleeps after a refusal.
	retry  = 500 * time.Millisecond
	warmUp = 10 * time.Second
)

// arm is one primary and replica, under one policy.
type arm struct {
	capacity int // transactions a second, before the server's own cost
	paced    bool
	db       *testenv.MySQL

	mu      sync.Mutex
	commits [writers][]time.Time

	lag     []sample
	applied int
}

type sample struct {
	at  time.Duration
	lag float64
}

func (a *arm) name() string { return fmt.Sprintf("capacity%d-paced-%v", a.capacity, a.paced) }

func pacing(t testenv.T, binary string, duration time.Duration, svg string) {
	arms := []*arm{{capacity: 20}, {capacity: 20, paced: true}, {capacity: 200}, {capacity: 200, paced: true}}
	stores := testenv.Settings{}
	for _, a := range arms {
		a.db = testenv.StartMariaDB(t, testenv.MySQLOptions{Replicas: 1, Args: []string{"--log-warnings=0"}})
		a.db.Primary.Exec("CREATE TABLE work (id INT PRIMARY KEY, n INT)", fmt.Sprintf("INSERT INTO work SELECT seq, 0 FROM seq_0_to_%d", writers-1))
		a.db.Sync()
		settings := store(a.db)
		settings["pacing"] = a.paced
		stores[a.name()] = settings
	}
	node := testenv.StartNode(t, binary, testenv.Settings{"stores": stores})
	client := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: len(arms) * writers}}
	for _, a := range arms {
		awaitStatus(t, client, node.URL+"/check-read/bench/mysql/"+a.name()+"/1", http.StatusOK)
	}

	ctx, cancel := context.WithTimeout(context.Background(), duration)
	defer cancel()
	var group errgroup.Group
	for _, a := range arms {
		for id := range writers {
			group.Go(func() error { return a.write(ctx, client, node.URL+"/check/bench/mysql/"+a.name(), id) })
		}
		group.Go(func() error { return a.watch(ctx) })
	}
	must(t, group.Wait())

	fmt.Println("capacity  policy  peak lag, first 10 s  peak lag after  applied a second")
	for _, a := range arms {
		fmt.Printf("%6d/s  %-6s  %18.2f s  %12.2f s  %16.1f\n",
			a.capacity, a.policy(), a.peak(0, warmUp), a.peak(warmUp, duration), float64(a.applied)/duration.Seconds())
	}
	for i := 0; i < len(arms); i += 2 {
		onOff, paced := arms[i], arms[i+1]
		peak, saw := paced.peak(warmUp, duration), onOff.peak(warmUp, duration)
		work := float64(paced.applied) / float64(onOff.applied)
		target(peak <= 1.5 && peak <= saw/3, "at %d/s, peak lag is %.2f s and %.2f of on/off's (at most 1.5 s and a third)", paced.capacity, peak, peak/saw)
		target(work >= 0.9, "at %d/s, work is %.2f of on/off's (at least 0.9)", paced.capacity, work)
	}
	if svg != "" {
		must(t, os.WriteFile(svg, chart(arms, duration), 0o644))
	}
}

func (a *arm) policy() string {
	if a.paced {
		return "paced"
	}
	return "on/off"
}

// write is a worker that checks before each transaction, as freno-client does.
func (a *arm) write(ctx context.Context, client *http.Client, url string, id int) error {
	statement := fmt.Sprintf("UPDATE work SET n = n + 1 + SLEEP(%v) WHERE id = %d", 1/float64(a.capacity), id)
	for ctx.Err() == nil {
		status, err := head(client, url)
		if err != nil {
			return err
		}
		if status != http.StatusOK {
			time.Sleep(retry)
			continue
		}
		if _, err := a.db.Primary.DB.Exec(statement); err != nil {
			return err
		}
		a.mu.Lock()
		a.commits[id] = append(a.commits[id], time.Now())
		a.mu.Unlock()
	}
	return nil
}

// watch measures lag without the throttler: the age of the oldest commit that
// the replica's rows do not show.
func (a *arm) watch(ctx context.Context) error {
	began := time.Now()
	for ctx.Err() == nil {
		now := time.Now()
		counts, err := a.replicaCounts()
		if err != nil {
			return err
		}
		s := sample{at: now.Sub(began)}
		a.applied = 0
		a.mu.Lock()
		for id, n := range counts {
			a.applied += n
			if n < len(a.commits[id]) {
				s.lag = max(s.lag, now.Sub(a.commits[id][n]).Seconds())
			}
		}
		a.mu.Unlock()
		a.lag = append(a.lag, s)
		time.Sleep(50 * time.Millisecond)
	}
	return nil
}

func (a *arm) replicaCounts() (counts [writers]int, err error) {
	rows, err := a.db.Replicas[0].DB.Query("SELECT n FROM work ORDER BY id")
	if err != nil {
		return counts, err
	}
	defer rows.Close()
	for id := 0; rows.Next(); id++ {
		if err := rows.Scan(&counts[id]); err != nil {
			return counts, err
		}
	}
	return counts, rows.Err()
}

func (a *arm) peak(from, to time.Duration) float64 {
	peak := 0.0
	for _, s := range a.lag {
		if s.at >= from && s.at < to {
			peak = max(peak, s.lag)
		}
	}
	return peak
}
