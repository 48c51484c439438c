# frozen_string_literal: true

$LOAD_PATH << ENV.fetch("GEM_LIB")
require "mysql2"
require "heatsink/sidekiq"
Heatsink::Sidekiq.tag_sql { |args, _job| args[0] }

# Gives each worker thread a connection to the primary.
module Database
  def query(sql)
    at = URI(ENV.fetch("DATABASE_URL"))
    Thread.current[:db] ||= Mysql2::Client.new(
      host: at.host, port: at.port, username: at.user, password: at.password, database: "app"
    )
    Thread.current[:db].query(sql)
  end
end

# Harmless, however many there are.
class SyncJob
  include Sidekiq::Job
  include Database

  def perform(_tenant, _label) = query("SELECT 1")
end

# Costs the replica's one thread 0.15 s.
class ImportJob
  include Sidekiq::Job
  include Database

  def perform(_tenant, _label) = query("INSERT INTO imports (n) VALUES (SLEEP(#{File.exist?(flag) ? 0 : 0.15}))")

  private

  def flag = File.join(ENV.fetch("FLAGS"), "drain")
end

# Holds a worker for 0.1 s, and costs the database nothing.
class ExportJob
  include Sidekiq::Job

  def perform(_tenant, _label) = File.exist?(File.join(ENV.fetch("FLAGS"), "drain")) || sleep(0.1)
end

# Quick, until a tenant's query plan goes bad.
class ReportJob
  include Sidekiq::Job
  include Database

  def perform(tenant, _label) = query("SELECT SLEEP(#{File.exist?(File.join(ENV.fetch("FLAGS"), tenant)) ? 1.5 : 0})")
end
