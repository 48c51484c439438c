.PHONY: compat-mover
compat: compat-mover

compat-mover: packages $(CACHE)/valkey/bin/valkey-server ## Strike a move with each fault at each phase, and move keys between versions
	HEATSINK_REQUIRE_SERVERS=1 go test -count=1 ./test/proxytest -run 'TestMoveSurvives|TestMoveOnlyTo' \
		-every-phase -newer-redis $(CACHE)/valkey/bin/valkey-server
