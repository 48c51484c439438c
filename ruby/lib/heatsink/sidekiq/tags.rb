# frozen_string_literal: true

require "cgi"

module Heatsink
  module Sidekiq
    # The job and tenant that this thread works for, in the forms that a database can show.
    class Tags
      MAX_NAME = 63 # what PostgreSQL keeps of application_name
      MAX_NAME_TENANT = 44 # leaves room to tell jobs apart

      # A thread variable, so that a job's fibers and enumerators have them too.
      def self.current = Thread.current.thread_variable_get(:heatsink_tags)

      attr_reader :comment, :session_name

      def initialize(job, tenant)
        pairs = { job:, tenant: }.reject { |_, value| value.empty? }
        @comment = "/*#{pairs.map { |key, value| "#{key}='#{escape(value, /[^\w.-]/)}'" }.join(",")}*/ "
        @session_name = fit(job, escape(tenant))
      end

      def apply
        outer = Tags.current
        Thread.current.thread_variable_set(:heatsink_tags, self)
        yield
      ensure
        Thread.current.thread_variable_set(:heatsink_tags, outer)
      end

      private

      # A class that does not fit loses its middle to a *, which job rules read as a pattern.
      def fit(job, tenant)
        suffix = tenant.size.between?(1, MAX_NAME_TENANT) ? "/#{tenant}" : ""
        name = "job:#{escape(job)}#{suffix}"
        keep = [job.size, MAX_NAME].min / 2
        while name.size > MAX_NAME
          name = "job:#{escape(job[0, keep])}*#{escape(job[job.size - keep, keep])}#{suffix}"
          keep -= 1
        end
        name
      end

      def escape(text, unsafe = /[^\w.:#-]/)
        text.b.gsub(unsafe) { |byte| format("%%%02X", byte.ord) }.force_encoding(Encoding::UTF_8)
      end
    end

    # Sets the tags around each job.
    class TagMiddleware
      def initialize(find_tenant)
        @find_tenant = find_tenant
      end

      def call(_instance, job, _queue, &) = tags_of(job).apply(&)

      private

      def tags_of(job)
        record = ::Sidekiq::JobRecord.new(::Sidekiq.dump_json(job)) # a copy, since it edits what it is given
        Tags.new(record.display_class.to_s, text_of(@find_tenant&.call(record.display_args, record.item)))
      rescue StandardError => e
        ::Sidekiq.logger.debug { "Heatsink: no tenant for #{job["class"]}: #{e.class}" }
        Tags.new((job["wrapped"] || job["class"]).to_s, "")
      end

      # As a node reads a tenant: a string, a number, or the ID in a GlobalID.
      def text_of(value)
        value = value["_aj_globalid"] || value["value"] if value.is_a?(Hash)
        return "" unless value.is_a?(String) || value.is_a?(Numeric)

        id = value.to_s[%r{\Agid://[^/]*/[^/]*/([^?]*)}, 1]
        id ? CGI.unescape(id) : value.to_s
      end
    end
  end
end
