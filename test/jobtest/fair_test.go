package jobtest

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// lasting returns n jobs that each sleep for so many seconds.
func lasting(tenant string, n int, seconds float64) []string {
	payloads := make([]string, n)
	for i := range payloads {
		payloads[i] = testenv.SidekiqJob("default", "RecordJob", tenant, i, seconds)
	}
	return payloads
}

func (r *rig) awaitTakenIn() {
	r.t.Helper()
	await(r.t, "the length of the list itself", "1", func() string { return r.redis.Do("LLEN", "queue:default").Text })
}

func TestAFloodedQueueIsMadeFair(t *testing.T) {
	t.Parallel()
	r := start(t, wire, settings{"autopilot": "act"})
	r.sidekiq(testenv.SidekiqOptions{})
	r.push(lasting("acme", 20_000, 0.1)...)
	r.push(batch("quiet", 3)...)
	r.awaitOnce("quiet", 3)

	var in heatsink.Incident
	await(t, "the incident", "queue_flood default contained", func() string {
		all := must(r.client.Incidents(t.Context())).Incidents
		if len(all) != 1 {
			return fmt.Sprint(all)
		}
		in = all[0]
		return in.Kind + " " + in.Subject + " " + in.State
	})
	equal(t, "the culprit", in.Culprit.Text, "tenant acme")
	contains(t, in.Suggestion.Command, "heatsink jobs rule fair --queue default")
	equal(t, "held jobs", r.held(filter{}), 0)
	contains(t, r.heatsink("jobs", "top"), "WAIT")
	top := must(r.client.TopJobs(t.Context()))[0]
	if top.Tenant != "acme" || top.Backlog < 10_000 || top.WaitSeconds < 2 {
		t.Errorf("the first of jobs top is %+v", top)
	}
	for _, series := range []string{
		`queue_depth{queue="default"} 1`, `queue_fair{queue="default"} 1`,
		`tenant_queued{tenant="acme"} 1`, `class_wait_seconds{class="RecordJob"} `,
	} {
		await(t, "whether there is "+series, true, func() bool {
			return strings.Contains(r.node.Get("/metrics"), "heatsink_jobs_"+series)
		})
	}
}

func TestSidekiqsAPISeesTheJobsThatWaitTheirTurn(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	app := r.sidekiq(testenv.SidekiqOptions{Queues: []string{"other"}})
	r.heatsink("jobs", "rule", "fair", "--all")
	app.Ruby(`
		old = {"class" => "RecordJob", "args" => ["old", 0], "jid" => "old", "enqueued_at" => Time.now.to_f - 600}
		Sidekiq.redis { |redis| redis.lpush("queue:default", JSON.generate(old)) }
		%w[a b c].each { |t| Sidekiq::Client.push_bulk("class" => RecordJob, "args" => (1..120).map { |i| [t, i] }) }`)
	r.awaitTakenIn()
	got := app.Ruby(`
		queue = Sidekiq::Queue.new
		seen = [queue.size, Sidekiq::Stats.new.enqueued, queue.latency >= 600, queue.map(&:jid).uniq.size]
		queue.each { |job| job.delete if job.args[0] == "old" || job.args[1].odd? }
		seen += [queue.size, queue.latency < 600]
		queue.clear
		print (seen << queue.size).join(" ")`)
	equal(t, "what the API saw", strings.TrimSpace(got), "361 361 true 361 180 true 0")
	equal(t, "lanes that are left", len(r.redis.Do("KEYS", "*lane*").Elems), 0)
}

func TestKillingANodeLosesNoJobOfAFairQueue(t *testing.T) {
	t.Parallel()
	kills := 4
	if *full {
		kills = 40
	}
	r := start(t, wire, settings{"jobs.timeout": nil})
	r.sidekiq(testenv.SidekiqOptions{Concurrency: 10})
	total, id := 0, ""
	for i := range kills {
		for tenant := range 3 {
			r.redis.Do(slices.Concat([]string{"LPUSH", "queue:default"}, lasting(strconv.Itoa(tenant), 300, 0.005))...)
			total += 300
		}
		// The node dies soon after it has begun to take jobs in, or to give them back.
		if i%2 == 0 {
			id = r.rule(rule{Action: "fair", Queue: "default"})
		} else {
			r.undo(id)
		}
		testenv.Eventually(t, "the lanes to come or go", func() error {
			exists := func(key string) bool { return r.redis.Do("EXISTS", key).Text == "1" }
			if exists("heatsink:v1:shared") != (i%2 == 0) && exists("queue:default") {
				return errors.New("they have not")
			}
			return nil
		})
		r.node.Kill()
		r.node.Restart()
	}
	r.heatsink("jobs", "evacuate")
	testenv.Eventually(t, "every job to run", func() error {
		if lost, _ := r.account(total); lost > 0 {
			return fmt.Errorf("%d have not", lost)
		}
		return nil
	})
}
