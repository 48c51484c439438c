package jobtest

import (
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// wrappers has a mailer, and a class for Sidekiq's delay extensions. Each notes its runs in Redis.
const wrappers = `
	require "action_mailer"
	ActionMailer::Base.delivery_job = ActionMailer::MailDeliveryJob
	ActionMailer::Base.deliver_later_queue_name = "default"
	class UserMailer < ActionMailer::Base
	  def welcome(user) = Sidekiq.redis { |redis| redis.rpush("ran", "welcome #{user}") }
	  def goodbye(user) = Sidekiq.redis { |redis| redis.rpush("ran", "goodbye #{user}") }
	end
	class Report
	  def self.build(user) = Sidekiq.redis { |redis| redis.rpush("ran", "build #{user}") }
	end
`

func (r *rig) awaitRan(want string) {
	r.t.Helper()
	await(r.t, "what has run", want, func() string { return r.redis.Do("SORT", "ran", "ALPHA").String() })
}

func TestMailIsKnownByItsMailerAndByItsWrapper(t *testing.T) {
	each(t, []string{wire, gem}, func(t *testing.T, system string) {
		r := start(t, system, nil)
		worker := r.sidekiq(testenv.SidekiqOptions{ActiveJob: true, Setup: wrappers})
		r.heatsink("jobs", "rule", "quarantine", "--class", "UserMailer#welcome", "--tenant", "42")
		worker.Ruby(`UserMailer.welcome(42).deliver_later; UserMailer.welcome(7).deliver_later
			UserMailer.goodbye(42).deliver_later`)
		r.awaitRan("[goodbye 42 welcome 7]")
		equal(t, "held mail", r.held(filter{Class: "UserMailer#welcome", Tenant: "42"}), 1)
		contains(t, r.heatsink("jobs", "top"), "UserMailer#goodbye")
		r.redis.Do("DEL", "ran")

		// Parked jobs are judged again and again, by the names that they are kept under.
		byWrapper := rule{Action: "limit", Class: "ActionMailer::MailDeliveryJob", Tenant: "UserMailer", Rate: 1e-4}
		equal(t, "kinds that a dry run finds", len(must(r.client.TryJobRule(t.Context(), byWrapper))), 3)
		id := r.rule(byWrapper)
		worker.Ruby(`3.times { UserMailer.goodbye(8).deliver_later }`)
		r.awaitRan("[goodbye 8]")
		r.awaitHeld(filter{Rule: id}, 2)
		r.undo(id)
		r.awaitRan("[goodbye 8 goodbye 8 goodbye 8]")
	})
}

func TestDelayedCallsAreKnownByTheirMethod(t *testing.T) {
	t.Parallel()
	r := start(t, wire, nil)
	const extension = "\nSidekiq::Extensions.enable_delay! if defined?(Sidekiq::Extensions)\n"
	worker := r.sidekiq(testenv.SidekiqOptions{ActiveJob: true, Queues: []string{"none"}, Setup: wrappers + extension})
	r.rule(rule{Action: "quarantine", Class: "Report.build", Tenant: "42"})
	if worker.Ruby(`Report.respond_to?(:delay) ? [42, 7].each { Report.delay.build(_1) } : print("none")`) == "none" {
		t.Skip("this Sidekiq has no delay extensions")
	}
	r.awaitHeld(filter{Class: "Report.build", Tenant: "42"}, 1)
	equal(t, "queued jobs", r.redis.Do("LLEN", "queue:default").Text, "1")
}

func TestPerformInlineRunsUnderARule(t *testing.T) {
	t.Parallel()
	r := start(t, gem, nil)
	worker := r.sidekiq(testenv.SidekiqOptions{ActiveJob: true, Setup: `
		class InlineJob
		  include Sidekiq::Job
		  def perform(tenant, label)
		    Sidekiq.redis { |redis| redis.rpush("ran", label) }
		    RecordJob.perform_async(tenant, "enqueued by #{label}")
		  end
		end
		class OuterJob
		  include Sidekiq::Job
		  def perform(*) = InlineJob.perform_inline("held", "worker")
		end`})
	r.rule(rule{Action: "quarantine", Tenant: "held"})
	equal(t, "what perform_inline returns", worker.Ruby(`p InlineJob.perform_inline("held", "web")
		OuterJob.perform_async("free", "outer")`), "true")
	r.awaitRan("[web worker]")
	r.awaitHeld(filter{Class: "RecordJob"}, 2)
	equal(t, "held inline jobs", r.held(filter{Class: "InlineJob"}), 0)
}
