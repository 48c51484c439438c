# frozen_string_literal: true

# Runs the tests with every call into the gem checked against sig/, and fails if a
# method that they call has no signature, or a signature goes unused.
sig = File.expand_path("../sig", __dir__)
ENV.update("RBS_TEST_TARGET" => "Heatsink::*", "RBS_TEST_OPT" => "-r net-http -r uri -I #{sig.dump}",
           "RBS_TEST_LOGLEVEL" => "error")
require "rbs/test/setup"

called = []
TracePoint.trace(:call) do |call|
  called |= [[call.defined_class, call.method_id]] if call.path.include?("/lib/heatsink/")
end
require_relative "sidekiq_test"
require_relative "tags_test"

def declared(node, outer = Object)
  return [] unless node.respond_to?(:members)

  owner = outer.const_get(node.name.name, false)
  methods = node.members.grep(RBS::AST::Members::MethodDefinition)
  methods.map { |method| [method.singleton? ? owner.singleton_class : owner, method.name] } +
    node.members.flat_map { |member| declared(member, owner) }
end

Minitest.after_run do
  signatures = Dir["#{sig}/**/*.rbs"].flat_map { |path| RBS::Parser.parse_signature(File.read(path)) }
                                     .flat_map { |node| declared(node) }
  abort "No signature: #{called - signatures}" if (called - signatures).any?
  abort "Never called: #{signatures - called}" if (signatures - called).any?
end
