# frozen_string_literal: true

# The app that test workers run, on Sidekiq 6, 7 or 8. It knows nothing of Heatsink.
require "json"
require "sidekiq"
require "sidekiq/api"
require "time"
require "uri"

# Server middleware that writes each run to the journal.
class Journal
  FILE = File.open(ENV.fetch("JOURNAL"), "a").tap { |file| file.sync = true }

  def call(_instance, job, queue)
    run = describe(job).merge(queue:, start: Time.now.iso8601(9))
    write(run)
    Thread.current[:retrying] = false
    yield
    write(run.merge(end: Time.now.iso8601(9), failed: Thread.current[:retrying]))
  rescue StandardError
    write(run.merge(end: Time.now.iso8601(9), failed: true))
    raise
  end

  private

  def describe(job)
    tenant, label = job["wrapped"] ? job.dig("args", 0, "arguments") : job["args"]
    tenant = File.basename(tenant.fetch("_aj_globalid")) if tenant.is_a?(Hash)
    { jid: job["jid"], class: job["wrapped"] || job["class"], tenant: tenant.to_s, label: label.to_s }
  end

  def write(run) = FILE.write("#{JSON.generate(run)}\n")
end

Redis.silence_deprecations = true if defined?(Redis.silence_deprecations)
Sidekiq.logger.level = Logger::WARN

Sidekiq.configure_server do |config|
  config.server_middleware { |chain| chain.add Journal }
  (config.respond_to?(:[]=) ? config : config.options)[:poll_interval_average] = 0.2

  # The poller would first sleep for up to five seconds.
  require "sidekiq/scheduled"
  Sidekiq::Scheduled::Poller.prepend(Module.new { def initial_wait = nil })

  config.on(:startup) do
    Thread.new do
      sleep 0.02 until Sidekiq::ProcessSet.new(false).any? { |process| process["pid"] == Process.pid }
      File.write(ENV.fetch("BEATEN"), "")
    end
  end
end

class RecordJob
  include Sidekiq::Job

  def perform(_tenant, _label, seconds = 0) = seconds.positive? && sleep(seconds)
end

class WaitJob
  include Sidekiq::Job

  def perform(_tenant, _label, path)
    sleep 0.02 until File.exist?(path)
  end
end

class FailJob
  include Sidekiq::Job

  def perform(_tenant, _label, path) = File.stat(path)
end

class SQLJob
  include Sidekiq::Job

  def perform(_tenant, _label, url, *statements)
    require "mysql2"
    at = URI(url)
    db = Mysql2::Client.new(host: at.host, port: at.port, username: at.user, password: at.password, database: "app")
    statements.each { |statement| db.query(statement) }
  ensure
    db&.close
  end
end

class FloodJob
  include Sidekiq::Job

  def perform(tenant, label) = 2.times { FloodJob.perform_async(tenant, label) }
end

if ENV.fetch("ACTIVE_JOB") == "true"
  require "active_job"
  require "global_id"
  require "sidekiq/rails" if Sidekiq::VERSION.start_with?("7.") # It has the class that wraps an ActiveJob.
  GlobalID.app = "shop"
  ActiveJob::Base.logger = Logger.new(nil)
  ActiveJob::Base.queue_adapter = :sidekiq

  Account = Struct.new(:id) do
    include GlobalID::Identification

    def self.find(id) = new(id)
  end

  class ReportJob < ActiveJob::Base
    # Sidekiq takes a failure that ActiveJob retries for a success, and the journal must not.
    retry_on Errno::ENOENT, attempts: 1000, wait: lambda { |_attempts|
      Thread.current[:retrying] = true
      0.2
    }

    def perform(_account, _label, path = nil) = path && File.stat(path)
  end
end
