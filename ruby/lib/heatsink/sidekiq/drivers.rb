# frozen_string_literal: true

module Heatsink
  module Sidekiq
    # Puts the tags before each MySQL statement. The hook is in the driver, since
    # ActiveRecord's own path to it changes with each release.
    module Commented
      def query(sql, ...)
        tags = Tags.current
        super(tags ? tags.comment + sql : sql, ...)
      end
    end

    # Names a PostgreSQL session after the tags. Statements stay as they are, so each is
    # prepared once for all tenants. A transaction keeps the name that it began with.
    module Named
      %i[exec async_exec query exec_params async_exec_params exec_prepared async_exec_prepared].each do |name|
        define_method(name) do |*args, &block|
          heatsink_name_session if transaction_status == ::PG::PQTRANS_IDLE
          super(*args, &block)
        end
      end

      private

      def heatsink_name_session
        current = parameter_status("application_name").to_s
        tagged = Tags.current&.session_name
        want = tagged || @heatsink_own_name || current
        @heatsink_own_name = tagged && (@heatsink_own_name || current)
        return if want == current

        send_query_params("SELECT set_config('application_name', $1, false)", [want])
        get_last_result.clear
      end
    end
  end
end
