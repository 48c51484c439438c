package proxy_test

import (
	"context"
	"errors"
	"flag"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/test/testenv"
)

var portable = flag.Bool("portable", false, "serve clients as on a system other than Linux")

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A rig is a proxy in this process, on real Redis.
type rig struct {
	t      *testing.T
	shards []*testenv.Redis
	server *proxy.Server
	addr   string
}

func newRig(t *testing.T, shards int, stages ...call.Stage) *rig {
	return newRigBehind(t, shards, func(_ *testing.T, r *testenv.Redis) string { return r.URL() }, stages...)
}

// newRigBehind reaches each shard by the URL that front returns for it.
func newRigBehind(t *testing.T, shards int, front func(*testing.T, *testenv.Redis) string, stages ...call.Stage) *rig {
	t.Parallel()
	r := &rig{t: t}
	urls := map[string]string{}
	for i := range shards {
		r.shards = append(r.shards, testenv.StartRedis(t))
		urls["s"+strconv.Itoa(i)] = front(t, r.shards[i])
	}
	b, err := backend.Open(t.Context(), backend.Options{Shards: urls, Timeout: testenv.Patience})
	if err != nil {
		t.Fatal(err)
	}
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r.server, r.addr = proxy.New(proxy.Options{Backend: b, Stages: stages}), ln.Addr().String()
	if *portable {
		ln = struct{ net.Listener }{ln}
	}
	served := make(chan error, 1)
	go func() { served <- r.server.Serve(ln) }()
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		_ = r.server.Shutdown(ctx) // A test may leave a client in the middle of something.
		if err := <-served; err != nil {
			t.Error(err)
		}
		b.Close()
	})
	return r
}

// A client speaks in transcripts: commands and replies are separated by "; ".
type client struct {
	t *testing.T
	*testenv.RedisConn
}

func (r *rig) dial() client { return client{r.t, testenv.DialRedis(r.t, r.addr)} }

// send writes the commands in one write.
func (c client) send(commands string) {
	c.t.Helper()
	var all [][]string
	for line := range strings.SplitSeq(commands, "; ") {
		all = append(all, strings.Fields(line))
	}
	if err := c.Send(all...); err != nil {
		c.t.Fatal(err)
	}
}

// expect reads replies. One that ends in * is a prefix.
func (c client) expect(replies string) {
	c.t.Helper()
	for want := range strings.SplitSeq(replies, "; ") {
		reply, err := c.Receive()
		got := reply.String()
		prefix, ok := strings.CutSuffix(want, "*")
		if err != nil || got != want && (!ok || !strings.HasPrefix(got, prefix)) {
			c.t.Fatalf("got %q, %v; want %q of %q", got, err, want, replies)
		}
	}
}

func (c client) do(commands, replies string) {
	c.t.Helper()
	c.send(commands)
	c.expect(replies)
}

// stepwise is do with a round trip for each command.
func (c client) stepwise(commands, replies string) {
	c.t.Helper()
	want := strings.Split(replies, "; ")
	for i, command := range strings.Split(commands, "; ") {
		c.do(command, want[i])
	}
}

func (c client) expectClosed() {
	c.t.Helper()
	if reply, err := c.Receive(); err == nil {
		c.t.Fatalf("got %v, want the connection closed", reply)
	}
}

func (r *rig) awaitBlocked(n int) {
	r.t.Helper()
	r.awaitInfo("blocked_clients", strconv.Itoa(n))
}

func (r *rig) awaitInfo(field, want string) {
	r.t.Helper()
	testenv.Eventually(r.t, field+" is "+want, func() error {
		if got := r.shards[0].Do("INFO").Field(field); got != want {
			return errors.New("it is " + got)
		}
		return nil
	})
}

func contains(got, want string) error {
	if !strings.Contains(got, want) {
		return errors.New("got " + got)
	}
	return nil
}
