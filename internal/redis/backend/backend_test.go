package backend_test

import (
	"errors"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestOpenNamesWhatIsWrong(t *testing.T) {
	locked := testenv.StartRedis(t, testenv.RedisOptions{Password: "hunter2"})
	secure := testenv.StartRedis(t, testenv.RedisOptions{TLS: testenv.NewCerts(t)})
	clustered := []string{"--cluster-enabled", "yes", "--cluster-port", port(t)}
	node := testenv.StartRedis(t, testenv.RedisOptions{Args: clustered})
	nobody := testenv.Addr(t)
	notSentinels := &backend.SentinelOptions{Name: "m", Addrs: []string{nobody, locked.URL()}}
	one := func(url string) backend.Options { return backend.Options{Shards: map[string]string{"a": url}} }

	for want, opts := range map[string]backend.Options{
		"needs a password":                        one("redis://" + locked.Addr),
		"refused the user or password":            one("redis://:hunter3@" + locked.Addr),
		"not a valid URL":                         one("redis://:hunter2%@" + locked.Addr),
		"must not name a database":                one(locked.URL() + "/2"),
		"certificate signed by unknown authority": one(secure.URL()),
		"list it under redis.cluster":             one(node.URL()),
		"cluster support disabled":                {Cluster: []string{locked.URL()}},
		"no slot that has an owner":               {Cluster: []string{node.URL()}},
		"will not name the primary":               {Sentinel: notSentinels},
	} {
		opts.Timeout = testenv.Patience
		b, err := backend.Open(t.Context(), opts)
		if err == nil {
			b.Close()
		}
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v, want %q and no password", err, want)
		}
	}
}

func port(t *testing.T) string {
	_, p, _ := strings.Cut(testenv.Addr(t), ":")
	return p
}

func TestOpenServesWithAShardDown(t *testing.T) {
	b, err := backend.Open(t.Context(), backend.Options{
		Shards:  map[string]string{"dead": "redis://" + testenv.Addr(t), "live": testenv.StartRedis(t).URL()},
		Timeout: testenv.Patience,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	if top := b.Topology(); top.Shards[0].Up() || top.Any().Name() != "live" {
		t.Errorf("the dead shard is up: %v; keyless commands go to %s", top.Shards[0].Up(), top.Any().Name())
	}
}

func TestCommandsAreLearnedFromAShardThatWasBusy(t *testing.T) {
	redis := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--lua-time-limit", "1"}})
	script, admin := redis.Dial(), redis.Dial()
	if err := script.Send([]string{"EVAL", "while true do end", "0"}); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "Redis to be busy", func() error {
		if reply, _ := admin.Do("PING"); !reply.IsError() {
			return errors.New(reply.String())
		}
		return nil
	})
	b, err := backend.Open(t.Context(), backend.Options{Shards: map[string]string{"a": redis.URL()}})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	first := b.Commands()
	if _, err := admin.Do("SCRIPT", "KILL"); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "COMMAND to be asked again", func() error {
		if b.Commands() == first || redis.Calls("command") == 0 {
			return errors.New("the table is the first one")
		}
		return nil
	})
}
