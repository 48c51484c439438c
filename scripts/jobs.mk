.PHONY: lint-ruby
lint: lint-ruby

lint-ruby: ## Run RuboCop, and check the gem against its RBS signatures
	@scripts/install-packages scripts/packages/jobs.txt
	rubocop --format quiet ruby internal/testenv/sidekiq
	ruby -e 'load Gem.bin_path("rbs", "rbs")' -- -r net-http -r uri -I ruby/sig validate --silent
	ruby -I ruby/lib ruby/test/signatures.rb
