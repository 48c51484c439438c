.PHONY: compat-backlog
compat: compat-backlog

compat-backlog: packages ## Kill a node amid a million jobs, and replay 50,000 at 500 a second
	HEATSINK_REQUIRE_SERVERS=1 HEATSINK_BACKLOG=1000000 go test -count=1 -parallel 1 -timeout 20m -run 'TestKillDuring|TestAPacedReplay' ./internal/cli
