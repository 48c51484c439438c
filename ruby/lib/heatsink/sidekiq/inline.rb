# frozen_string_literal: true

module Heatsink
  module Sidekiq
    # Tells the middleware that a job comes from perform_inline, which Sidekiq passes
    # through both chains as if it were queued. Its caller counts on it having run, so
    # no rule may take it.
    module Inline
      def self.around
        outer = Thread.current[:heatsink_inline]
        Thread.current[:heatsink_inline] = :unclaimed
        yield
      ensure
        Thread.current[:heatsink_inline] = outer
      end

      # True for the inline job itself. Those that it enqueues come later, and are judged.
      def self.claim
        return false unless Thread.current[:heatsink_inline] == :unclaimed

        Thread.current[:heatsink_inline] = :claimed
        true
      end

      def self.running? = !Thread.current[:heatsink_inline].nil?

      def perform_inline(*) = Inline.around { super }
      def perform_sync(*) = Inline.around { super }
    end
  end
end
