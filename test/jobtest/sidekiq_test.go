package jobtest

import (
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// big does not survive a trip through a float.
const big = "9007199254740993"

const currentAttributes = `
	require "sidekiq/middleware/current_attributes"
	class Current < ActiveSupport::CurrentAttributes
	  attribute :tenant_id
	end
	Sidekiq::CurrentAttributes.persist(Sidekiq::VERSION < "7" ? Current : "Current")
	class CurrentJob < RecordJob
	  def perform(*) = Current.tenant_id || raise("the current attributes were lost")
	end`

func TestEveryWayToEnqueueMeetsTheRules(t *testing.T) {
	each(t, []string{wire, gem}, func(t *testing.T, system string) {
		r := start(t, system, nil)
		worker := r.sidekiq(testenv.SidekiqOptions{ActiveJob: true, Setup: currentAttributes})
		id := r.rule(rule{Action: "quarantine", Tenant: big})
		const neighbour = "9007199254740992"
		worker.Ruby(`[` + big + `, ` + neighbour + `].each do |tenant|
			RecordJob.perform_async(tenant, "plain <&> \u00e9")
			RecordJob.perform_in(0.2, tenant, "scheduled")
			Sidekiq::Client.push_bulk("class" => RecordJob, "args" => [[tenant, "bulk 1"], [tenant.to_s, "bulk 2"]])
			ReportJob.perform_later(Account.new(tenant), "active")
			ReportJob.set(wait: 0.2).perform_later(Account.new(tenant), "active and scheduled")
			Current.set(tenant_id: tenant) { CurrentJob.perform_async("current", tenant) }
		end`)
		r.awaitHeld(filter{Tenant: big}, 7)
		equal(t, "held ActiveJobs", r.held(filter{Class: "ReportJob"}), 2)
		r.awaitOnce(neighbour, 6)
		r.awaitOnce("current", 1)

		r.undo(id)
		r.heatsink("jobs", "replay")
		runs := r.awaitOnce(big, 6)
		r.awaitOnce("current", 2)
		equal(t, "text is kept", slices.ContainsFunc(runs, func(run testenv.Run) bool { return run.Label == "plain <&> é" }), true)
	})
}

func TestRetriesMeetTheRulesWhenTheyComeDue(t *testing.T) {
	each(t, []string{wire, gem}, func(t *testing.T, system string) {
		r := start(t, system, nil)
		worker := r.sidekiq(testenv.SidekiqOptions{ActiveJob: true, Setup: "FailJob.sidekiq_retry_in { 3600 }"})
		fixed, fix := r.signal()
		jid := worker.Ruby(fmt.Sprintf(`ReportJob.perform_later(Account.new(7), "retry_on", %q); puts FailJob.perform_async(7, "retry", %[1]q)`, fixed))
		await(t, "retries", "1", func() string { return r.redis.Do("ZCARD", "retry").Text })
		contains(t, r.heatsink("jobs", "find", jid), "retrying")
		if system == wire {
			equal(t, "failures in top", must(r.client.TryJobRule(t.Context(), rule{Action: "quarantine", Class: "FailJob"}))[0].Failures, 1)
		}
		await(t, "ActiveJob to retry", true, func() bool { return len(r.Runs("7")) >= 3 })

		id := r.rule(rule{Action: "quarantine", Tenant: "7"})
		r.redis.Do("ZADD", "retry", "0", r.redis.Do("ZRANGE", "retry", "0", "0").Elems[0].Text)
		r.awaitHeld(filter{}, 2)
		contains(t, r.heatsink("jobs", "find", jid, "--json"), "quarantined", id, `retry_count`)

		fix()
		r.undo(id)
		r.heatsink("jobs", "evacuate")
		r.awaitOnce("7", 2)
	})
}

func TestReroutingToWorkersThatAreThere(t *testing.T) {
	each(t, []string{wire, gem}, func(t *testing.T, system string) {
		shell := testenv.StartRedis(t)
		r := start(t, system, settings{"shells": settings{"buffer": settings{"redis": shell.URL()}}})
		r.sidekiq(testenv.SidekiqOptions{Queues: []string{"default", "slow"}})
		r.refused("no live worker", "jobs", "rule", "reroute", "--tenant", "a", "--to", "nowhere")
		r.refused("no live worker", "jobs", "rule", "reroute", "--tenant", "b", "--shell", "buffer")
		r.sidekiq(testenv.SidekiqOptions{Redis: shell.URL(), Queues: []string{"buffered"}})
		r.rule(rule{Action: "reroute", Tenant: "a", ToQueue: "slow"})
		r.rule(rule{Action: "reroute", Tenant: "b", Shell: "buffer", ToQueue: "buffered"})

		r.push(slices.Concat(batch("a", 20), batch("b", 20), batch("c", 20))...)
		r.ranIn(20, map[string]string{"a": "slow", "b": "buffered", "c": "default"})
	})
}

func (r *rig) refused(why string, args ...string) {
	r.t.Helper()
	_, stderr, err := r.try(args...)
	equal(r.t, "refused", err != nil, true)
	contains(r.t, stderr, why)
}

// ranIn waits for n jobs of each tenant, which must run once and in its queue.
func (r *rig) ranIn(n int, queues map[string]string) {
	r.t.Helper()
	for tenant, queue := range queues {
		for _, run := range r.awaitOnce(tenant, n) {
			equal(r.t, "the queue of tenant "+tenant, run.Queue, queue)
		}
	}
}

func TestSidekiqsAPIAndWebUI(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	worker := r.sidekiq(testenv.SidekiqOptions{Setup: "FailJob.sidekiq_retry_in { 3600 }"})
	r.rule(rule{Action: "quarantine", Tenant: "held"})
	got := worker.Ruby(`
		require "rack"
		require "rack/mock"
		require "sidekiq/web"
		%w[a a held].each { |tenant| RecordJob.set(queue: "idle").perform_async(tenant, "queued") }
		%w[a held].each { |tenant| RecordJob.perform_in(3600, tenant, "scheduled") }
		FailJob.perform_async("held-not", "fails", "missing")
		FailJob.set(retry: 0).perform_async("held-not", "dies", "missing")
		Timeout.timeout(60) { sleep 0.02 until Sidekiq::RetrySet.new.size + Sidekiq::DeadSet.new.size == 2 }

		stats = Sidekiq::Stats.new
		p [stats.enqueued, stats.scheduled_size, stats.retry_size, stats.dead_size, stats.processes_size]
		p Sidekiq::Queue.all.map(&:name), Sidekiq::Queue.new("idle").map(&:args), Sidekiq::Queue.new("idle").latency.between?(0, 600)

		web, session = Rack::MockRequest.new(Sidekiq::Web), {}
		pages = { "/" => "Dashboard", "/busy" => Socket.gethostname, "/queues" => "idle", "/queues/idle" => "RecordJob",
		          "/scheduled" => "RecordJob", "/retries" => "FailJob", "/morgue" => "FailJob", "/stats" => "redis_version" }
		p(pages.reject { |path, text| web.get(path, "rack.session" => session).then { |page| page.ok? && page.body.include?(text) } })

		token = web.get("/queues/idle", "rack.session" => session).body[/authenticity_token['"] value=['"]([^'"]+)/, 1]
		p web.post("/queues/idle", "rack.session" => session, "HTTP_SEC_FETCH_SITE" => "same-origin", params: { authenticity_token: token }).status
		p Sidekiq::Queue.new("idle").size
		Sidekiq::ScheduledSet.new.to_a.each(&:add_to_queue)`)
	equal(t, "what Ruby printed", got, `[2, 2, 1, 1, 1]
["default", "idle"]
[["a", "queued"], ["a", "queued"]]
true
{}
302
0`)
	r.awaitOnce("a", 1)
	equal(t, "held jobs", r.held(filter{}), 2)
}

func TestAStoppingWorkersJobIsHeldAndNotLost(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	worker := r.sidekiq(testenv.SidekiqOptions{})
	done, finish := r.signal()
	r.push(testenv.SidekiqJob("default", "WaitJob", "a", "", done))
	await(t, "the job to start", 1, func() int { return len(r.Runs("a")) })
	id := r.rule(rule{Action: "quarantine", Tenant: "a"})
	worker.Stop(syscall.SIGTERM)
	worker.Restart()
	r.awaitHeld(filter{}, 1)

	finish()
	r.undo(id)
	r.heatsink("jobs", "replay")
	r.awaitOnce("a", 1)
}

func TestTheGemsOwnTests(t *testing.T) {
	t.Parallel()
	testenv.Binary(t, "sidekiq")
	out, err := exec.CommandContext(t.Context(), testenv.Binary(t, "ruby"), "-I", "../../ruby/lib", "../../ruby/test/sidekiq_test.rb").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
