# Further job systems and versions for `make compat`, each from its makers' registry.
.PHONY: compat-celery compat-bullmq compat-sidekiq
compat: compat-celery compat-bullmq compat-sidekiq

compat-celery: packages ## Run the tests of Celery on its newest release
	python3 -m venv $(CACHE)/celery
	$(CACHE)/celery/bin/pip install --quiet --upgrade 'celery[redis]'
	$(CACHE)/celery/bin/celery --version
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_PYTHON=$(CACHE)/celery/bin/python go test -count=1 ./test/jobtest -run Celery

compat-bullmq: packages ## Run the newest BullMQ through a node, on one shard and on three
	npm install --silent --prefix $(CACHE)/bullmq bullmq@latest ioredis@latest
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_NODE_MODULES=$(CACHE)/bullmq/node_modules go test -count=1 ./test/jobtest -run BullMQ

# Folders that each have bin/ruby and bin/sidekiq, with ActiveJob and Railties.
SIDEKIQS ?= $(CACHE)/sidekiq7.3.9 $(CACHE)/sidekiq8.1.7
SIDEKIQ_TESTS := EveryWay|RetriesMeet|ReroutingTo|SidekiqsAPI|StoppingWorker|PerformInline|ALimitWritten|ConcurrencyIsExact|NodeLosesNoJob

compat-sidekiq: packages $(filter $(CACHE)/%,$(SIDEKIQS:=/bin/sidekiq)) ## Run Sidekiq 7 and 8, or those in SIDEKIQS
	@status=0; for dir in $(SIDEKIQS); do \
		[ -x $$dir/bin/sidekiq ] || { echo "NOT TESTED: $$dir has no Sidekiq" >&2; continue; }; \
		$$dir/bin/sidekiq --version; \
		HEATSINK_REQUIRE_SERVERS=1 HEATSINK_RUBY=$$dir/bin/ruby HEATSINK_SIDEKIQ=$$dir/bin/sidekiq \
			go test -count=1 ./test/jobtest -run '$(SIDEKIQ_TESTS)' || status=1; \
	done; exit $$status

# Sidekiq 8 needs a newer Ruby than Debian's. Where no gem can be fetched, the version is left out.
$(CACHE)/sidekiq%/bin/sidekiq:
	@mkdir -p $(CACHE)
	if (cd $(CACHE) && gem fetch sidekiq --version $* | grep Downloaded); then \
		micromamba create -qy -p $(@D:/bin=) --override-channels -c conda-forge ruby=3.3 c-compiler make && \
		micromamba run -p $(@D:/bin=) gem install --no-document --bindir $(@D) \
			'activejob:~>8.0.0' 'railties:~>8.0.0' sidekiq:$*; \
	fi
