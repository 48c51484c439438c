package jobengine_test

import (
	"context"
	"errors"
	"net"
	"testing"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/proxy"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/test/testenv"
)

// claimVersion returns the URL of a proxy of Redis that gives another version in INFO.
func claimVersion(t *testing.T, redis *testenv.Redis, version string) string {
	b, ln := open(t, redis.URL(), testenv.Patience), must(net.Listen("tcp", "127.0.0.1:0"))
	server := proxy.New(proxy.Options{Backend: b, Stages: []call.Stage{&jobengine.CallStage{Each: func(c *call.Call) {
		if c.Cmd.Name == "info" && len(c.Args) == 2 && resp.Is(c.Args[1], "server") {
			c.Answer(resp.AppendBulk(nil, "redis_version:"+version+"\r\n"))
		}
	}}}})
	served := make(chan error, 1)
	go func() { served <- server.Serve(ln) }()
	t.Cleanup(func() {
		must(0, errors.Join(server.Shutdown(context.Background()), <-served))
		b.Close()
	})
	return "redis://" + ln.Addr().String()
}

func TestARuleNeedsRedis62(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	for version, refused := range map[string]bool{"5.0.14": true, "6.0.16": true, "6.2.0": false, "10.0.1": false} {
		n := startOn(t, redis, claimVersion(t, redis, version), jobengine.Options{})
		err := n.Check(t.Context(), quarantine("a"))
		equal(t, "that a rule on "+version+" is refused", errors.Is(err, jobengine.ErrRefused), refused)
	}
}
