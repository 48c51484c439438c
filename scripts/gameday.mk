# Flags for the game day, such as GAMEDAY='-only write-heavy -for 1m'; -h lists them.
GAMEDAY ?=

.PHONY: gameday
gameday: setup ## Inject incidents into real servers, without and with autopilot, then soak; about an hour and a half
	@command -v pt-kill >/dev/null || { echo "make gameday needs pt-kill, from percona-toolkit" >&2; exit 1; }
	go run ./test/gameday $(GAMEDAY)
