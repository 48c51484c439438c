# The race detector makes sync.Pool forget, so allocations are counted without it.
.PHONY: test-allocations
test: test-allocations
test-allocations: setup
	HEATSINK_REQUIRE_SERVERS=1 go test -run DoesNotAllocate ./internal/redis/hotkey
