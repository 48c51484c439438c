package proxytest

import (
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func leasing(wait string) settings {
	return settings{"hot.lease": []string{"page:*"}, "hot.lease_wait": wait}
}

// askAll has callers, spread over nodes, each read key once. The replies come in the order they arrive.
func askAll(t *testing.T, callers int, key string, nodes ...*node) <-chan answer {
	t.Helper()
	answers := make(chan answer, callers)
	for i := range callers {
		c := nodes[i%len(nodes)].dial()
		c.send("GET " + key)
		go func() { // ends with the connection, at the latest
			reply, err := c.Receive()
			answers <- answer{c, reply, err}
		}()
	}
	return answers
}

type answer struct {
	caller *client
	reply  testenv.Reply
	err    error
}

// next checks the next answer, and returns who got it.
func next(t *testing.T, answers <-chan answer, want string) *client {
	t.Helper()
	a := <-answers
	if a.err != nil || !matches(a.reply, want) {
		t.Fatalf("a caller got %v, %v; want %s", a.reply, a.err, want)
	}
	return a.caller
}

// loading stands for the holder's query, during which others could wrongly miss too.
func loading() { time.Sleep(100 * time.Millisecond) }

func TestOneCallerMissesAndTheRestWait(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		const callers = 40
		first, second := startNode(t, b.settings, leasing("50s")), startNode(t, b.settings, leasing("50s"))
		answers := askAll(t, callers, "page:1", first, second)
		holder := next(t, answers, "(nil)")

		other := first.dial()
		other.send("GET unleased", "GET unleased", "EXISTS page:1")
		other.expect("(nil)", "(nil)", "0")
		second.dial().want("GET unleased", "(nil)")

		loading()
		holder.want("SET page:1 v EX 600", "OK")
		for range callers - 1 {
			next(t, answers, "v")
		}
	})
}

func TestNextCallerTakesOverFromADeadHolder(t *testing.T) {
	t.Parallel()
	// An heir that the machine delays past its own lease proves nothing, so then try a longer one.
	for wait := 500 * time.Millisecond; wait < testenv.Patience/2; wait *= 2 {
		n, _ := startProxy(t, leasing(wait.String()))
		start := time.Now()
		answers := askAll(t, 5, "page:1", n)
		must(t, next(t, answers, "(nil)").Close())
		heir := next(t, answers, "(nil)")
		loading()
		heir.want("SET page:1 v", "OK")
		if time.Since(start) < wait*19/10 {
			for range 3 {
				next(t, answers, "v")
			}
			return
		}
	}
	t.Error("no caller took over in time")
}

func TestLeaseOfADeadNodeRunsOut(t *testing.T) {
	t.Parallel()
	doomed, redis := startProxy(t, leasing("300ms"))
	survivor := startNode(t, testenv.Shards(redis.URL()), leasing("300ms"))
	doomed.dial().want("GET page:1", "(nil)")
	doomed.Kill()
	survivor.dial().want("GET page:1", "(nil)")
}

func TestKeyThatDoesNotExistIsNotSlow(t *testing.T) {
	t.Parallel()
	n, _ := startProxy(t, leasing("1s"))
	// Nobody writes. If each caller waited out the one before, this would outlast their patience.
	const callers = 100
	answers := askAll(t, callers, "page:none", n)
	for range callers {
		next(t, answers, "(nil)")
	}
	clients, start := []*client{n.dial(), n.dial(), n.dial()}, time.Now()
	for i := 0; i < 300 && time.Since(start) < testenv.Patience; i++ {
		clients[i%len(clients)].want("GET page:none", "(nil)")
	}
	if time.Since(start) >= testenv.Patience {
		t.Error("misses go on waiting for a write that never comes")
	}
}

func TestWriteThatBypassesTheNodeEndsTheWait(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, leasing("10m"))
	answers := askAll(t, 5, "page:1", n)
	next(t, answers, "(nil)")
	loading()
	redis.Do("SET", "page:1", "v")
	for range 4 {
		next(t, answers, "v")
	}
}
