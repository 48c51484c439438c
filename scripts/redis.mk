# The redis-server programs that `make compat` tests the proxy on. Name your own
# with REDIS_SERVERS="/path/to/valkey-server ..."; the default ones come from conda-forge.
REDIS_SERVERS ?= $(CACHE)/valkey/bin/valkey-server $(CACHE)/redis8/bin/redis-server

.PHONY: compat-redis
compat: compat-redis

compat-redis: packages $(filter $(CACHE)/%,$(REDIS_SERVERS)) ## Run the proxy's tests on Valkey and Redis 8, or on REDIS_SERVERS
	@status=0; for server in $(REDIS_SERVERS); do \
		server=$$(command -v $$server) || { echo "REDIS_SERVERS names a program that does not exist" >&2; exit 1; }; \
		$$server --version; \
		HEATSINK_REQUIRE_SERVERS=1 HEATSINK_REDIS_SERVER=$$(realpath -s $$server) go test -count=1 ./internal/redis/... ./internal/jobengine/... ./test/proxytest ./shard || status=1; \
	done; exit $$status

conda-server = @command -v micromamba >/dev/null || \
		{ echo "Install micromamba, or name servers with REDIS_SERVERS=/path/to/server" >&2; exit 1; }; \
	echo "Installing $(1) from conda-forge into $(@D:/bin=)" >&2; \
	micromamba create -qy -p $(@D:/bin=) --override-channels -c conda-forge '$(1)'

$(CACHE)/valkey/bin/valkey-server:
	$(call conda-server,valkey-server)

$(CACHE)/redis8/bin/redis-server:
	$(call conda-server,redis-server=8)
