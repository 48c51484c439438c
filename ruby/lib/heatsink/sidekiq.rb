# frozen_string_literal: true

require "sidekiq"
require_relative "sidekiq/api"
require_relative "sidekiq/drivers"
require_relative "sidekiq/gate"
require_relative "sidekiq/inline"
require_relative "sidekiq/middleware"
require_relative "sidekiq/tags"

module Heatsink
  # Applies a Heatsink server's job rules from inside Sidekiq. The server judges
  # each job and keeps those that it holds, so nothing here knows any rule.
  module Sidekiq
    # Adds the middleware. Call it once, from an initializer.
    #
    # server::      the URL of the server's HTTP API
    # token::       its API token, if it has one
    # unreachable:: what a worker does with a job that it gets no verdict on: :run or :wait
    # enqueue::     false judges jobs only as they start
    # lease::       seconds for which a dead worker keeps its slots
    # timeout::     seconds for which to wait for the server
    def self.install(server: ENV.fetch("HEATSINK_SERVER", "http://127.0.0.1:8087"),
                     token: ENV.fetch("HEATSINK_TOKEN", nil), unreachable: :run, enqueue: true, lease: 30, timeout: 2)
      gate = Gate.new(API.new(server, token, timeout), unreachable, lease)
      ::Sidekiq::Job::Setter.prepend(Inline)
      # Outermost, so that a held job is stored as Redis has it or would have had it.
      add_client = ->(config) { config.client_middleware.prepend(ClientMiddleware, gate) if enqueue }
      ::Sidekiq.configure_client(&add_client)
      ::Sidekiq.configure_server do |config|
        add_client.call(config)
        config.server_middleware.prepend(ServerMiddleware, gate)
        config.on(:startup) { gate.worker = (config.respond_to?(:[]) ? config : config.options)[:identity] }
      end
      nil
    end

    # Tells the database which job and tenant each statement is for. It needs no server.
    # The block gets a job's arguments and its payload, and returns its tenant.
    def self.tag_sql(&tenant)
      require "sidekiq/api"
      ::Sidekiq.configure_server do |config|
        config.server_middleware.add(TagMiddleware, tenant)
        config.on(:startup) { hook_drivers }
      end
      nil
    end

    def self.hook_drivers
      ::PG::Connection.prepend(Named) if defined?(::PG::Connection)
      ::Mysql2::Client.prepend(Commented) if defined?(::Mysql2::Client)
    end
  end
end
