# frozen_string_literal: true

Gem::Specification.new do |spec|
  spec.name = "heatsink-sidekiq"
  spec.version = "0.1.0"
  spec.summary = "Sidekiq middleware that applies a Heatsink server's job rules"
  spec.authors = ["The Heatsink authors"]
  spec.license = "MIT"
  spec.homepage = "https://github.com/heatsink/heatsink"
  spec.metadata["rubygems_mfa_required"] = "true"

  spec.files = Dir.glob("{lib,sig}/**/*.{rb,rbs,yaml}", base: __dir__)
  spec.required_ruby_version = ">= 3.1"
  spec.add_dependency "sidekiq", ">= 6.4", "< 9"
end
