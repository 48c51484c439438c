package countertest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/counter/rediscounter"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestARedisThatWouldEvictCountsIsRefused(t *testing.T) {
	t.Parallel()
	server := testenv.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: testenv.Patience})
	defer client.Close()
	for _, c := range []struct {
		limit, policy string
		refused       bool
	}{
		{"1gb", "allkeys-lru", true},
		{"1gb", "allkeys-random", true},
		{"1gb", "volatile-lru", false},
		{"1gb", "noeviction", false},
		{"0", "allkeys-lfu", false},
	} {
		server.Do("CONFIG", "SET", "maxmemory", c.limit, "maxmemory-policy", c.policy)
		_, err := rediscounter.Open(t.Context(), client, "test")
		if (err != nil) != c.refused || c.refused && !strings.Contains(fmt.Sprint(err), c.policy) {
			t.Errorf("%+v: got %v", c, err)
		}
		if _, err := rediscounter.OpenEvictable(t.Context(), client, "test"); err != nil {
			t.Errorf("%+v: %v", c, err)
		}
	}
	server.Do("ACL", "SETUSER", "default", "-info")
	if _, err := rediscounter.Open(t.Context(), client, "test"); err != nil {
		t.Errorf("a server that forbids INFO: %v", err)
	}
}
