# frozen_string_literal: true

require "active_support/core_ext/string/inflections" # Sidekiq 6.4's perform_inline relies on it.
require "heatsink/sidekiq"
require "minitest/autorun"
require "stringio"
require_relative "fake_server"

# Faults that a real server cannot be made to show. The Go tests run the gem against a real one.
class SidekiqTest < Minitest::Test
  include Heatsink::Sidekiq

  JOB = { "class" => "ReportJob", "args" => [(2**70) + 1], "queue" => "default", "jid" => "j1" }.freeze
  HELD = { verdict: "held" }.freeze
  LEASED = { verdict: "run", lease: "slot" }.freeze

  def setup
    @log = StringIO.new
    ::Sidekiq.logger.reopen(@log)
  end

  def teardown = @server&.close

  def gate(unreachable: :run, timeout: 60, &answer)
    @server&.close
    @server = FakeServer.new(&answer)
    Gate.new(API.new("#{@server.url}/\n", "secret\n", timeout), unreachable, 1)
  end

  def ran?(gate, job = JOB) = ServerMiddleware.new(gate).call(nil, job, "low") { true } == true

  def push(gate, job = JOB, pool = ::Sidekiq.redis_pool)
    ClientMiddleware.new(gate).call("ReportJob", JOB, "default", pool) { job }
  end

  def test_a_held_job_is_offered_whole_and_does_not_run
    refute ran?(gate { HELD })
    request = @server.requests.first
    assert_equal JOB, JSON.parse(request.body["payload"])
    assert_equal %w[run low], request.body.values_at("phase", "queue")
    assert_includes request.headers, "Authorization: Bearer secret\r\n"
  end

  def test_an_answer_that_is_no_verdict_never_loses_the_job
    [{}, { verdict: "later" }, [200, "<html>"], [200, "[]"], [204, ""], [502, ""], :hang_up].each do |answer|
      confused = gate { answer }
      assert ran?(confused), answer
      assert_equal JOB, push(confused)
    end
  end

  def test_a_refusal_is_logged_once_with_its_cause
    refused = gate { [401, '{"detail":"the token is wrong"}'] }
    3.times { assert ran?(refused) }
    assert_equal 1, @log.string.scan("401: the token is wrong; jobs run without rules").size
    refute_includes @log.string, "secret"
  end

  def test_a_silent_server_delays_only_the_first_job
    silent = gate(timeout: 0.05) { :silence }
    stopped = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    silent.define_singleton_method(:now) { stopped }
    20.times { assert ran?(silent) }
    assert_operator @server.requests.size, :<=, 1
    assert_includes @log.string, "did not answer in time"
  end

  def test_waiting_repeats_one_offer_until_it_has_a_verdict
    answers = [:hang_up, [503, "{}"], HELD]
    refute ran?(gate(unreachable: :wait) { answers.shift })
    assert_equal [3], @server.requests.map(&:body).tally.values
  end

  def test_enqueuing_never_waits
    assert_equal JOB, push(gate(unreachable: :wait) { :hang_up })
  end

  def test_a_slot_is_released_when_the_job_raises
    leased = gate { |path| path == "admit" ? LEASED : [204, ""] }
    threads = Thread.list
    renewer = nil
    assert_raises(Interrupt) do
      leased.run(JOB, "low") do
        renewer = (Thread.list - threads).find { |thread| thread.inspect.include?("gate.rb") }
        raise Interrupt
      end
    end
    refute_predicate renewer, :alive?
    assert_equal ["leases/release", ["slot"]], [@server.paths.last, @server.requests.last.body["leases"]]
  end

  def test_a_job_outlives_failed_renewals_and_a_lost_lease
    answers = [LEASED, { lost: [] }, [503, "{}"], { lost: ["slot"] }]
    leased = gate { answers.shift || :hang_up }
    result = leased.run(JOB, "low") do
      Timeout.timeout(60) { sleep 0.01 until answers.empty? }
      :done
    end
    assert_equal :done, result
    assert_equal 3, @server.paths.count("leases/renew")
  end

  def test_jobs_that_cannot_be_offered_run
    holding = gate(unreachable: :wait) { HELD }
    ["x" * Gate::MAX_PAYLOAD, Float::INFINITY, "\xff"].each { |arg| assert ran?(holding, JOB.merge("args" => [arg])) }
    assert_empty @server.requests
  end

  def test_only_jobs_bound_for_the_queue_now_are_offered
    holding = gate { HELD }
    assert push(holding, JOB.merge("at" => 1.0))
    assert push(holding, JOB, Object.new)
    assert(::Sidekiq::Client.via(other = ConnectionPool.new { nil }) { push(holding, JOB, other) })
    refute push(holding, false)
    assert_empty @server.requests
    assert_nil push(holding)
  end

  def test_a_connection_is_reused_but_not_by_a_forked_child
    holding = gate { HELD }
    10.times { push(holding) }
    Process.wait(fork { exit!(push(holding).nil?) })
    *parent, child = @server.requests.map(&:port)
    assert_operator parent.uniq.size, :<, parent.size
    refute_includes parent, child
  end

  def test_install
    Heatsink::Sidekiq.install(server: "127.0.0.1:1", token: nil, unreachable: :wait, lease: 1.5, timeout: 1)
    ::Sidekiq.configure_client { |config| assert config.client_middleware.exists?(ClientMiddleware) }
  end

  class InlineJob
    include ::Sidekiq::Job

    def perform = InlineJob.block.call

    class << self
      attr_accessor :block
    end
  end

  def test_only_the_inline_job_itself_escapes_the_rules
    holding = gate { HELD }
    Heatsink::Sidekiq.install(server: @server.url, token: nil)
    seen = []
    InlineJob.block = -> { seen << [ran?(holding), push(holding)] }
    assert InlineJob.perform_inline
    assert InlineJob.set(queue: "low").perform_sync
    assert_equal [[true, nil]] * 2, seen
    InlineJob.block = -> { raise "failed" }
    assert_raises(RuntimeError) { InlineJob.perform_inline }
    refute ran?(holding)
  end

  def test_bad_options_are_named
    { server: ["", "redis://host", "http://user:secret@host", "http://a b"], unreachable: [:drop], lease: [0, 3601],
      timeout: [0] }.each do |option, values|
      values.each do |value|
        error = assert_raises(ArgumentError) { Heatsink::Sidekiq.install(option => value) }
        assert_match(/\A#{option} must/, error.message)
      end
    end
  end
end
