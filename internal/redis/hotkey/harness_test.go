package hotkey_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/hotkey"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a proxy with the stage, behind a relay to real Redis.
type rig struct {
	t      testing.TB
	redis  *testenv.Redis
	relay  *testenv.Relay
	stage  *hotkey.Stage
	server *proxy.Server
	addr   string
}

// pinned is a policy under which only an invalidation can end a view in a test's time.
func pinned(keys ...string) hotkey.Policy {
	return hotkey.Policy{Pinned: keys, MaxStale: time.Hour, Threshold: 1e9}
}

// stale is pinned, for keys whose hits are not checked.
func stale(keys ...string) hotkey.Policy {
	policy := pinned(keys...)
	policy.Stale = keys
	return policy
}

func newRig(t *testing.T, policy hotkey.Policy) *rig {
	t.Parallel()
	r := &rig{t: t, redis: testenv.StartRedis(t)}
	r.relay = testenv.StartRelay(t, r.redis.Addr)
	r.start("redis://"+r.relay.Addr, policy)
	return r
}

func (r *rig) start(url string, policy hotkey.Policy) {
	b, err := backend.Open(r.t.Context(),
		backend.Options{Shards: map[string]string{"a": url}, Timeout: testenv.Patience})
	r.check(err)
	r.stage, err = hotkey.New(hotkey.Options{Backend: b, Policy: policy})
	r.check(err)
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	r.check(err)
	r.server, r.addr = proxy.New(proxy.Options{Backend: b, Stages: []call.Stage{r.stage}}), ln.Addr().String()
	served := make(chan error, 1)
	go func() { served <- r.server.Serve(ln) }()
	r.t.Cleanup(func() {
		if r.relay != nil {
			r.relay.Restore()
		}
		err := errors.Join(r.server.Shutdown(context.Background()), <-served)
		r.stage.Close()
		b.Close()
		r.check(err)
	})
}

func (r *rig) check(err error) {
	r.t.Helper()
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *rig) totals() hotkey.Totals { return r.stage.Report().Totals }

func (r *rig) until(what string, holds func() bool) {
	r.t.Helper()
	testenv.Eventually(r.t, what, func() error {
		if !holds() {
			return fmt.Errorf("totals are %+v", r.totals())
		}
		return nil
	})
}

// A client speaks in transcripts: commands and replies are separated by "; ".
type client struct {
	*rig
	conn *testenv.RedisConn
}

func (r *rig) dial() client {
	c := client{r, testenv.DialRedis(r.t, r.addr)}
	c.do("PING", "PONG")
	return c
}

func (c client) send(commands string) (n int) {
	c.t.Helper()
	var all [][]string
	for line := range strings.SplitSeq(commands, "; ") {
		all = append(all, strings.Fields(line))
	}
	c.check(c.conn.Send(all...))
	return len(all)
}

func (c client) receive(n int) string {
	c.t.Helper()
	replies := make([]string, n)
	for i := range replies {
		reply, err := c.conn.Receive()
		c.check(err)
		replies[i] = reply.String()
	}
	return strings.Join(replies, "; ")
}

func (c client) ask(commands string) string { return c.receive(c.send(commands)) }

func (c client) expect(want string) {
	c.t.Helper()
	if got := c.receive(1 + strings.Count(want, "; ")); got != want {
		c.t.Fatalf("got %q, want %q", got, want)
	}
}

func (c client) do(commands, want string) {
	c.t.Helper()
	c.send(commands)
	c.expect(want)
}

// warm repeats a read until the cache answers some of it.
func (c client) warm(command, want string) {
	c.t.Helper()
	before := c.totals().Cached
	c.until(command+" is cached", func() bool {
		c.do(command, want)
		return c.totals().Cached > before
	})
}
