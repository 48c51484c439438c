package proxytest

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// A client takes commands as text, and fails the test if its connection does.
type client struct {
	*testenv.RedisConn
	t *testing.T
}

func dial(t *testing.T, addr string) *client {
	t.Helper()
	return &client{testenv.DialRedis(t, addr), t}
}

// split cuts a command at spaces, except between single quotes, where \n is a newline.
func split(command string) (args []string) {
	for i, part := range strings.Split(command, "'") {
		if i%2 == 1 {
			args = append(args, strings.ReplaceAll(part, `\n`, "\n"))
		} else {
			args = append(args, strings.Fields(part)...)
		}
	}
	return args
}

// send writes commands in one write.
func (c *client) send(commands ...string) {
	c.t.Helper()
	var batch [][]string
	for _, command := range commands {
		batch = append(batch, split(command))
	}
	must(c.t, c.Send(batch...))
}

func (c *client) receive() testenv.Reply {
	c.t.Helper()
	reply, err := c.Receive()
	must(c.t, err)
	return reply
}

func (c *client) do(command string) testenv.Reply {
	c.t.Helper()
	c.send(command)
	return c.receive()
}

const anError = "(error) *"

// matches compares a reply's short form with want, in which a last * stands for any rest.
func matches(reply testenv.Reply, want string) bool {
	if prefix, open := strings.CutSuffix(want, "*"); open {
		return strings.HasPrefix(reply.String(), prefix)
	}
	return reply.String() == want
}

// expect checks the next replies.
func (c *client) expect(replies ...string) {
	c.t.Helper()
	for i, want := range replies {
		if got := c.receive(); !matches(got, want) {
			c.t.Fatalf("reply %d is %.200v, want %.200s", i+1, got, want)
		}
	}
}

// want runs a command and checks its reply.
func (c *client) want(command, want string) {
	c.t.Helper()
	if got := c.do(command); !matches(got, want) {
		c.t.Fatalf("%.200s: got %.200v, want %.200s", command, got, want)
	}
}

// until repeats a command until it gives the wanted reply.
func (c *client) until(command, want string) {
	c.t.Helper()
	testenv.Eventually(c.t, command+" to give "+want, func() error {
		if got := c.do(command); !matches(got, want) {
			return fmt.Errorf("it gives %.200v", got)
		}
		return nil
	})
}

// wantOnceServed is want for a command that may first fail while a shard is away.
func (c *client) wantOnceServed(command, want string) {
	c.t.Helper()
	testenv.Eventually(c.t, command+" to be served", func() error {
		c.t.Helper()
		got := c.do(command)
		if got.IsError() {
			return errors.New(got.Text)
		}
		if !matches(got, want) {
			c.t.Fatalf("%s: got %.200v, want %s", command, got, want)
		}
		return nil
	})
}

// fromCache runs a read, and reports whether it gave want without reaching redis.
func (c *client) fromCache(redis *testenv.Redis, command, want string) bool {
	c.t.Helper()
	name := strings.ToLower(split(command)[0])
	calls := func() int {
		if name == "mget" { // whose keys may be fetched one by one
			return redis.Calls(name) + redis.Calls("get")
		}
		return redis.Calls(name)
	}
	before := calls()
	return matches(c.do(command), want) && calls() == before
}

// warm repeats a read until the wanted reply comes from the cache.
func (c *client) warm(redis *testenv.Redis, command, want string) {
	c.t.Helper()
	await(c.t, command+" to give "+want+" from the cache", func() bool {
		c.do(command)
		return c.fromCache(redis, command, want)
	})
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	testenv.Eventually(t, what, func() error {
		if !done() {
			return errors.New("it did not happen")
		}
		return nil
	})
}
