.PHONY: compat-counter
compat: compat-counter

compat-counter: packages $(CACHE)/mysql9/bin/mysqld $(CACHE)/valkey/bin/valkey-server ## Run the counter and rollup tests on MySQL 9 and Valkey
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_MYSQLD=$(CACHE)/mysql9/bin/mysqld HEATSINK_REDIS_SERVER=$(CACHE)/valkey/bin/valkey-server \
		go test -count=1 -run 'Conformance/^(mysql|redis)|AgreesWithRedis' ./test/countertest ./internal/hll
