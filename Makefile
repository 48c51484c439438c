# Each area adds to `setup` and `compat` through its own scripts/AREA.mk.

GOLANGCI_LINT ?= go tool -modfile=tools/go.mod golangci-lint
# Servers that Debian does not package are unpacked here.
CACHE ?= $(CURDIR)/.cache
BENCH ?= $(notdir $(patsubst %/,%,$(dir $(wildcard bench/*/main.go))))

# The same flag everywhere lets tests, the linter and releases share compiled packages.
export GOFLAGS := $(strip $(shell go env GOFLAGS 2>/dev/null) -trimpath)

.DEFAULT_GOAL := help
.PHONY: help build test lint bench compat setup packages

help: ## List these targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## Build ./heatsink
	CGO_ENABLED=0 go build ./cmd/heatsink

# The slowest packages are named first, so that the others run beside them.
test: setup build ## Install the servers that are missing, then run every test with the race detector
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_BINARY="$(CURDIR)/heatsink" go test -race -timeout 15m ./test/... ./...
	HEATSINK_REQUIRE_SERVERS=1 go test -race ./internal/redis/proxy -portable

lint: ## Run golangci-lint on all code
	$(GOLANGCI_LINT) run ./...

bench: setup ## Measure each speed target; BENCH=proxy picks one folder of bench/, and PEER=PATH adds predixy
	@status=0; for area in $(BENCH); do \
		echo "go run ./bench/$$area"; go run ./bench/$$area || status=1; \
	done; exit $$status

compat: setup ## Run the slow tests on further server versions

setup: packages ## Only install what the tests need

packages:
	@scripts/install-packages $(wildcard scripts/packages/*.txt)

include $(wildcard scripts/*.mk)
