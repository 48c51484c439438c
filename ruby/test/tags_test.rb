# frozen_string_literal: true

require "heatsink/sidekiq"
require "minitest/autorun"
require "mysql2"

# Odd jobs and tenants. The Go tests check the tags on real databases.
class TagsTest < Minitest::Test
  include Heatsink::Sidekiq

  # Returns the statement that it would send.
  class Driver
    prepend Heatsink::Sidekiq::Commented

    def query(sql) = sql
  end

  def setup = Heatsink::Sidekiq.tag_sql

  def sent(args, &tenant)
    job = { "class" => "ReportJob", "args" => args }
    TagMiddleware.new(tenant).call(nil, job, "default") { Driver.new.query("SELECT 1") }
  end

  def test_a_tenant_is_read_as_a_node_reads_it
    { 42 => ",tenant='42'", "gid://shop/Account/a%20b" => ",tenant='a%20b'", "*/'" => ",tenant='%2A%2F%27'",
      { "_aj_globalid" => "gid://shop/Account/7" } => ",tenant='7'", [1] => "", nil => "" }.each do |tenant, tag|
      assert_equal "/*job='ReportJob'#{tag}*/ SELECT 1", sent([tenant]) { |args, _job| args[0] }
    end
  end

  def test_a_block_that_fails_costs_only_the_tenant
    assert_equal "/*job='ReportJob'*/ SELECT 1", sent([]) { |args, _job| args.fetch(0) }
  end

  def test_tags_end_with_the_job
    assert_raises(RuntimeError) { Tags.new("ReportJob", "42").apply { raise "failed" } }
    assert_equal "SELECT 1", Driver.new.query("SELECT 1")
  end

  def test_a_session_that_has_its_name_is_not_named_again
    session = Class.new { prepend Heatsink::Sidekiq::Named }.new
    session.define_singleton_method(:parameter_status) { |_name| "job:ReportJob/42" }
    assert_nil(Tags.new("ReportJob", "42").apply { session.send(:heatsink_name_session) })
  end

  def test_loaded_drivers_are_hooked
    Heatsink::Sidekiq.hook_drivers
    assert_includes Mysql2::Client.ancestors, Commented
  end
end
