.PHONY: lint-ruby
lint: lint-ruby

lint-ruby: ## Run RuboCop, and check the gem against its RBS signatures
	@scripts/install-packages scripts/packages/jobs.txt
	rubocop --format quiet ruby test/testenv/sidekiq
	ruby -e 'load Gem.bin_path("rbs", "rbs")' -- -r net-http -r uri -I ruby/sig validate --silent
	ruby -I ruby/lib ruby/test/signatures.rb

.PHONY: compat-jobs
compat: compat-jobs

compat-jobs: packages ## Sweep a million jobs and replay 50,000, with a real Sidekiq worker
	HEATSINK_REQUIRE_SERVERS=1 go test -count=1 ./test/jobtest -run 'Sweeps|Replaying' -full

.PHONY: compat-job-kills
compat: compat-job-kills

compat-job-kills: packages ## Kill a node 100 times under a busy Sidekiq, and account for every job
	HEATSINK_REQUIRE_SERVERS=1 go test -count=1 -timeout 20m ./test/jobtest -run 'KillingANode' -full
