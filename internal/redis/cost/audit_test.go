package cost

import (
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/test/testenv"
)

func openShard(t *testing.T, addr string) (*backend.Backend, *backend.Shard) {
	b, err := backend.Open(t.Context(), backend.Options{Shards: map[string]string{"a": "redis://" + addr}})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b, b.Topology().Any()
}

func TestWithoutInfoTheNetworkIsNoCost(t *testing.T) {
	t.Parallel()
	const network = 5 * ms
	redis := testenv.StartRedis(t)
	redis.Do("ACL", "SETUSER", "default", "-info")
	relay := testenv.StartRelay(t, redis.Addr)
	b, shard := openShard(t, relay.Addr)
	m := NewMeter(Options{Backend: b})
	for range 3 {
		for range 100 {
			m.Settle(t.Context(), batchOf(shard, 1, "EVALSHA quick 1 far", ":1\r\n", network))
			m.Settle(t.Context(), batchOf(shard, 1, "EVALSHA long 1 slow", ":1\r\n", time.Hour))
		}
		relay.HoldReplyTo("PING")
		var auditing sync.WaitGroup
		auditing.Go(func() { m.audit(t.Context(), shard, m.books[shard], true) })
		testenv.Eventually(t, "the PING is held", func() error {
			if !relay.Holding(testenv.ToClient) {
				return errors.New("it is not")
			}
			return nil
		})
		time.Sleep(network)
		relay.Restore()
		auditing.Wait()
		m.watch()
	}
	if keys := m.Report().Keys; len(keys) != 1 || keys[0].Name != "slow" {
		t.Errorf("the costly keys are %+v, want only slow", keys)
	}
}

func TestTheSlowLogsNoteOfFurtherArgumentsIsNoKey(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--slowlog-log-slower-than", "0"}})
	_, shard := openShard(t, redis.Addr)
	for sent, want := range map[int]string{31: "k30", 32: "k29", 100: "k29"} {
		args := []string{"DEL"}
		for i := range sent {
			args = append(args, fmt.Sprint("k", i))
		}
		redis.Do("SLOWLOG", "RESET")
		redis.Do(args...)
		reply, err := client.OnShard(shard, 0).Ask(t.Context(), "SLOWLOG", "GET", slowlogLen)
		var last string
		for _, e := range ParseSlowlog(reply) {
			if string(e.Args[0]) == "DEL" {
				last = string(e.Args[len(e.Args)-1])
			}
		}
		if last != want {
			t.Errorf("of %d keys the last is %q, %v; want %s", sent, last, err, want)
		}
	}
}
