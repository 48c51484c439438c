package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// floodJobs of 0.1 s would keep the workers for 100 s.
const floodJobs = 10_000

// A flooding is what one run of queueFlood showed. Rates are at its end.
type flooding struct {
	incidents      []apiv1.Incident
	held           time.Duration
	own, others    float64 // the culprit's jobs a second, and the others' over their normal rate
	enqueued, lost int
}

func (r *rig) flood() {
	labels, payloads := make([]string, floodJobs), make([]string, floodJobs)
	var key string
	for i := range payloads {
		labels[i] = fmt.Sprint("flood", i)
		key, payloads[i] = r.job("ExportJob", culprit, labels[i])
	}
	conn := testenv.DialRedis(r, r.jobAddrs[0])
	defer conn.Close()
	must(r, conn.Publish(key, payloads...))
	r.mu.Lock()
	defer r.mu.Unlock()
	r.enqueued = append(r.enqueued, labels...)
}

func runQueueFlood(t testenv.T, p plan, protected bool) (f flooding) {
	r := startRig(t, p.binary, rigOptions{protected: protected, celery: p.celery})
	c := r.ordinary()
	time.Sleep(2 * time.Second) // for every client to start
	calm := time.Now()
	time.Sleep(p.warm - 2*time.Second)

	began, lasts := time.Now(), p.lasts
	if !protected {
		lasts /= 2
	}
	r.flood()
	time.Sleep(lasts)
	ended := time.Now()
	f.incidents = r.incidents()
	c.stop()
	if len(f.incidents) > 0 && f.incidents[0].Action != nil {
		f.held = f.incidents[0].Action.At.Sub(began)
	}
	var own, others tally
	for _, run := range r.journal.Runs("") {
		if run.Class == "ExportJob" {
			own.add(run.Start)
		} else if run.Tenant != culprit {
			others.add(run.Start)
		}
	}
	from := ended.Add(-closing)
	f.own, f.others = own.rate(from, ended), others.rate(from, ended)/others.rate(calm, began)
	f.enqueued, f.lost = r.settle()
	return f
}

// queueFlood has one tenant enqueue a mass of jobs that harm no store.
func queueFlood(t testenv.T, p plan) bool {
	var f flooding
	for _, protected := range []bool{false, true} {
		if protected && !p.protection || !protected && !p.bare {
			continue
		}
		if !testenv.Scope(func(t testenv.T) { f = runQueueFlood(t, p, protected) }) {
			t.Fatalf("queue-flood could not be played")
		}
		fmt.Printf("protected: %t. In the end the flood ran %.1f jobs a second, and others %.2f of their usual\n",
			protected, f.own, f.others)
	}
	if !p.protection {
		return true
	}
	describe(f.incidents)
	right := fault{kind: apiv1.IncidentQueueFlood, culprit: apiv1.Culprit{Tenant: culprit}}
	var s score
	s.target(len(f.incidents) == 1 && slices.ContainsFunc(f.incidents, right.is),
		"one incident for the fleet, with the right culprit: %d", len(f.incidents))
	s.target(f.held > 0 && f.held <= 10*time.Second,
		"the queue made fair within 10 s, with no person: %s", seconds(f.held))
	s.target(f.others >= 0.9, "the other tenants at 0.9 of their throughput or more: %.2f", f.others)
	s.target(f.own >= threads*10/2, "the flood keeps a quarter of the workers or more: %.1f jobs a second", f.own)
	s.target(f.lost == 0, "no job lost: %d of %d", f.lost, f.enqueued)
	return !s.missed
}
