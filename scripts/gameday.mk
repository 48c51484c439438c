# Flags for the game day, such as GAMEDAY='-only write-heavy -for 1m'; -h lists them.
GAMEDAY ?=

.PHONY: gameday
gameday: setup ## Inject incidents into real servers, without and with autopilot, then soak; about half an hour
	go run ./test/gameday $(GAMEDAY)
