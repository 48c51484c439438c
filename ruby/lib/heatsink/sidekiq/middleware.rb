# frozen_string_literal: true

module Heatsink
  module Sidekiq
    # Keeps a held job out of its queue. Sidekiq's poller pushes through it too,
    # which is how scheduled jobs and retries meet the rules when they come due.
    class ClientMiddleware
      def initialize(gate)
        @gate = gate
      end

      def call(_job_class, _job, _queue, pool)
        return yield if Inline.claim

        job = yield
        return job if !job || job.key?("at") || elsewhere?(pool)

        job if @gate.enqueue?(job.merge("enqueued_at" => timestamp))
      end

      private

      # The server would give such a job back to the wrong Redis.
      def elsewhere?(pool) = !Thread.current[:sidekiq_redis_pool].nil? || !pool.equal?(::Sidekiq.redis_pool)

      def timestamp = ::Sidekiq::VERSION.to_i >= 8 ? (Time.now.to_r * 1000).to_i : Time.now.to_f
    end

    # Runs a job only if the rules allow it. To Sidekiq a held job has succeeded,
    # so holding costs no retry.
    class ServerMiddleware
      def initialize(gate)
        @gate = gate
      end

      def call(_instance, job, queue, &) = Inline.running? ? yield : @gate.run(job, queue, &)
    end
  end
end
