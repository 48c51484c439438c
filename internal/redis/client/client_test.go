package client_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/test/testenv"
)

func dial(t *testing.T, db int) (*client.Client, *testenv.Redis) {
	redis := testenv.StartRedis(t)
	c := client.Dial("the test's Redis", backend.Options{Shards: map[string]string{"a": redis.URL()}}, db)
	t.Cleanup(c.Close)
	return c, redis
}

func TestCommands(t *testing.T) {
	t.Parallel()
	c, _ := dial(t, 3)
	ctx := t.Context()
	if n, err := client.Int(c.Do(ctx, "SADD", []byte("s"), 1, []string{"a", "b"})); n != 3 || err != nil {
		t.Fatalf("SADD gave %d, %v", n, err)
	}
	script := client.NewScript("return redis.call('SCARD', KEYS[1])")
	for range 2 {
		if n, err := client.Int(c.Eval(ctx, script, 1, "s")); n != 3 || err != nil {
			t.Fatalf("the script gave %d, %v", n, err)
		}
	}
	var members client.Args
	page := func(cursor string) (resp.Raw, error) { return c.Ask(ctx, "SSCAN", "s", cursor, "COUNT", 1) }
	err := client.Scan(page, func(page client.Args) error {
		members = append(members, page...)
		return nil
	})
	if len(members) != 3 || err != nil {
		t.Errorf("the scan gave %q, %v", members, err)
	}
	info, err := c.Info(ctx, "keyspace", "commandstats")
	if !slices.Equal(info.Databases(), []int{3}) || info.Calls("eval") != 1 || info.Calls("evalsha") != 2 {
		t.Errorf("INFO gave %v, %v", info, err)
	}
}

func TestErrorsAreTyped(t *testing.T) {
	t.Parallel()
	c, redis := dial(t, 0)
	ctx := t.Context()
	replies, err := c.Run(ctx, client.NewPipeline("SET", "k", "v").Add("LLEN", "k"))
	if err != nil || c.Check("SET", replies[0]) != nil || !client.HasCode(c.Check("LLEN", replies[1]), "WRONGTYPE") {
		t.Fatalf("the pipeline gave %q, %v", replies, err)
	}
	redis.Do("ACL", "SETUSER", "default", "-info")
	if _, err := c.Info(ctx, "server"); !client.HasCode(err, "NOPERM") {
		t.Errorf("a forbidden command gave %v", err)
	}
	_, err = c.Do(ctx, "SHUTDOWN", "NOSAVE")
	if lost, is := errors.AsType[*client.LinkError](err); !is || !lost.MayHaveRun {
		t.Errorf("a command that ended its connection gave %#v", err)
	}
	c.Close()
	_, err = c.Do(ctx, "PING")
	if lost, is := errors.AsType[*client.LinkError](err); !is || lost.MayHaveRun || !errors.Is(err, context.Canceled) {
		t.Errorf("a closed client gave %#v", err)
	}
}
