# frozen_string_literal: true

require "securerandom"

module Heatsink
  module Sidekiq
    # Asks the server about jobs, keeps their slots, and decides when it cannot ask.
    class Gate
      RUN = { "verdict" => "run" }.freeze
      # Quoted as JSON, a payload of this size still fits in a request.
      MAX_PAYLOAD = 15 << 20
      # Seconds for which a silent server is left alone, or every job would wait for it.
      REST = 5
      ASK_EVERY = 0.5
      WARN_EVERY = 10

      # This process's name in Sidekiq's heartbeats, by which the server knows a shell's workers.
      attr_writer :worker

      def initialize(api, unreachable, lease)
        raise ArgumentError, "unreachable must be :run or :wait" unless %i[run wait].include?(unreachable)
        raise ArgumentError, "lease must be from 1 to 3600 seconds" unless lease.between?(1, 3600)

        @api = api
        @wait = unreachable == :wait
        @lease = lease
        @worker = nil
        # Threads race on these two, at the cost of one more request or warning.
        @ask_from = @warn_from = now
      end

      # Whether the caller should push the job. With no verdict it should: the worker asks again.
      def enqueue?(job)
        offer = build_offer("enqueue", job, job["queue"])
        verdict = (ask(offer) if offer) || RUN
        verdict["verdict"] == "run"
      end

      # Yields unless the server has taken the job.
      def run(job, queue, &)
        offer = build_offer("run", job, queue)
        verdict = offer ? await(offer) : RUN
        return unless verdict["verdict"] == "run"

        verdict["lease"] ? holding(verdict["lease"], &) : yield
      end

      private

      def build_offer(phase, job, queue)
        payload = ::Sidekiq.dump_json(job)
        return log("job #{job["jid"]} is over 15 MiB, so no rule applies to it") if payload.bytesize > MAX_PAYLOAD

        { phase:, payload:, queue:, lease_seconds: @lease, token: SecureRandom.hex(16), worker: @worker }.compact
      rescue JSON::JSONError, EncodingError
        log("job #{job["jid"]} cannot be written as JSON, so no rule applies to it")
      end

      # Repeats carry one token, so the job is held once even if a verdict was lost.
      def await(offer)
        until (verdict = ask(offer))
          return RUN unless @wait

          sleep ASK_EVERY
        end
        verdict
      end

      def ask(offer)
        return if now < @ask_from

        verdict = @api.post("admit", offer)
        # Anything else must not pass for "held": the job would be lost.
        %w[run held dropped].include?(verdict["verdict"]) ? verdict : raise(Unavailable, "the reply has no verdict")
      rescue Unavailable => e
        @ask_from = now + REST if e.is_a?(Silent)
        log("#{e.message}; #{@wait ? "workers wait for it" : "jobs run without rules"}")
      end

      def holding(lease)
        renewer = Thread.new { renew(lease) }
        yield
      ensure
        renewer&.kill&.join
        tell("leases/release", lease)
      end

      def renew(lease)
        loop do
          sleep @lease / 4.0
          next unless tell("leases/renew", lease)&.fetch("lost", nil)&.any?

          return log("a job has outlived its lease, and no longer counts toward its limit")
        end
      end

      def tell(path, lease)
        @api.post(path, { leases: [lease], lease_seconds: @lease })
      rescue Unavailable => e
        log("#{e.message}; a slot may lapse, or be freed late")
      end

      def log(message)
        return if now < @warn_from

        @warn_from = now + WARN_EVERY
        ::Sidekiq.logger.warn("heatsink: #{message}")
        nil
      end

      def now = Process.clock_gettime(Process::CLOCK_MONOTONIC)
    end
  end
end
