package proxy_test

import (
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// These tests are about what Redis turns down, and the proxy must not hide or make worse.

func TestACLHoldsOnCommandsThatTheProxyAnswers(t *testing.T) {
	r := newRig(t, 1)
	r.shards[0].Do("ACL", "SETUSER", "u", "on", ">pw", "~*", "+get", "+set")
	c := r.dial()
	c.do("AUTH u pw; SET k 1", "OK; OK")
	for _, command := range []string{"WAIT 0 1", "CLIENT SETNAME me", "CLIENT GETNAME", "CLIENT REPLY OFF"} {
		c.do(command, "(error) NOPERM *")
	}
	r.shards[0].Do("ACL", "SETUSER", "u", "+wait", "+client")
	c.do("WAIT 0 1; CLIENT SETNAME me; CLIENT GETNAME", "0; OK; me")
}

func TestUserWithoutMultiRunsNothingThatWasQueued(t *testing.T) {
	r := newRig(t, 2)
	c := r.dial()
	c.do("ACL SETUSER u on >pw ~* +@all -multi; AUTH u pw", "OK; OK")
	c.stepwise("MULTI; SET k 1; EXEC; EXISTS k",
		"OK; QUEUED; (error) EXECABORT Transaction discarded because of: NOPERM *; 0")
}

func TestFullRedisCostsOnlyNewLinks(t *testing.T) {
	r := newRig(t, 1)
	c, other := r.dial(), r.dial()
	c.do("SET k 1", "OK")
	other.do("PING", "PONG")
	admin := client{t, r.shards[0].Dial()}
	admin.do("CONFIG SET maxclients 1", "OK")

	testenv.Eventually(t, "an error that names the limit", func() error {
		// Redis closes at once, and the reset can destroy its words.
		reply, err := other.Do("BRPOP", "q", "0")
		if err != nil || !reply.IsError() {
			t.Fatalf("got %v, %v", reply, err)
		}
		return contains(reply.String(), "has reached its maxclients; the command was not run")
	})
	c.do("INCR k", "2")
	admin.do("CONFIG SET maxclients 100", "OK")
	other.do("LPUSH q a; BRPOP q 0", "1; [q a]")
}

func TestScriptKillFromAnotherDatabase(t *testing.T) {
	r := newRig(t, 1)
	r.shards[0].Do("CONFIG", "SET", "lua-time-limit", "1")
	busy, c, watcher := r.dial(), r.dial(), client{t, r.shards[0].Dial()}
	c.do("SELECT 3", "OK")
	if err := busy.Send([]string{"EVAL", "while true do end", "0"}); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "Redis to be busy", func() error {
		reply, _ := watcher.Do("PING")
		return contains(reply.String(), "BUSY")
	})
	c.do("BRPOP q 0", "(error) BUSY *") // It needs a new link.
	c.do("SCRIPT KILL", "OK")
	busy.expect("(error) ERR Script killed *")
	c.do("SET k 1", "OK")
}
