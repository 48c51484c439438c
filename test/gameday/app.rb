# frozen_string_literal: true

# A shop on ActiveRecord, for PostgreSQL or MariaDB. Its jobs go wrong for the tenant that FLAGS/fault names.
$LOAD_PATH << ENV.fetch("GEM_LIB")
require "active_record"
require "heatsink/sidekiq"
Heatsink::Sidekiq.tag_sql { |args, _job| args[0] } unless ENV["UNTAGGED"]
ActiveRecord::Base.establish_connection("#{ENV.fetch("DATABASE_URL")}pool=100")

# Gives a job's connection back, as Rails does, so that one that was ended is replaced before the next job.
class Checkin
  def call(*)
    yield
  ensure
    ActiveRecord::Base.clear_active_connections!
  end
end
Sidekiq.configure_server { |config| config.server_middleware.prepend(Checkin) }

class Stock < ActiveRecord::Base; end
class Order < ActiveRecord::Base; end
class Event < ActiveRecord::Base; end

# What the jobs share.
module Shop
  def fault(tenant) = File.exist?(flag(tenant)) ? File.read(flag(tenant)) : ""
  def flag(tenant) = File.join(ENV.fetch("FLAGS"), tenant)

  # Takes connections of its own, as a job does that reads several shards at once.
  def with_connections(count)
    pool = Event.connection_pool
    taken = []
    count.times { taken << pool.checkout }
    taken.each { |connection| slow_query(0.3, connection) }
  ensure
    taken.each do |connection|
      pool.remove(connection)
      connection.disconnect!
    end
  end

  # A statement that takes its time and no processor, and fails if it is cancelled.
  def slow_query(seconds, connection = Order.connection, table: "events")
    function = connection.adapter_name == "PostgreSQL" ? "pg_sleep" : "SLEEP"
    connection.execute("SELECT #{function}(#{seconds}) FROM #{table} WHERE id = 1")
  end
end

# Takes an item from the one row of stock.
class OrderJob
  include Sidekiq::Job

  def perform(tenant, _label)
    Order.transaction do
      Stock.where(id: 1).update_all("items = items - 1")
      Order.create!(tenant:)
    end
  end
end

# Runs no SQL.
class MailJob
  include Sidekiq::Job

  def perform(_tenant, _label) = sleep(0.02)
end

# Quick, until it is not.
class ReportJob
  include Sidekiq::Job
  include Shop

  def perform(tenant, label)
    case fault(tenant)
    when "slow" then slow_query(3)
    when "endless" then slow_query(300)
    when "scan" then 4.times { Event.where(note: "note #{label}").or(Event.where("md5(note) = ?", label)).count }
    when "loop" then 2000.times { |n| Event.where(id: n..n + 2000).sum(:amount) }
    when "connections" then with_connections(8)
    else Event.where(id: label.to_i % 1000).sum(:amount)
    end
  end
end

# Locks the row of stock, and then waits for something else.
class SettleJob
  include Sidekiq::Job
  include Shop

  def perform(tenant, _label, seconds)
    return if fault(tenant).empty?

    Stock.transaction do
      Stock.lock.find(1)
      began = Time.now
      sleep 0.1 until Time.now - began > seconds || fault(tenant).empty?
    end
  end
end

# One long query, which holds the table of orders against an ALTER TABLE.
class YearEndJob
  include Sidekiq::Job
  include Shop

  def perform(tenant, _label, seconds)
    slow_query(seconds, table: "orders") unless fault(tenant).empty?
  end
end
