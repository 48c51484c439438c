package look_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/look"
	"github.com/heatsink/heatsink/test/testenv"
)

const fill = "for i = 1, ARGV[1] do redis.call('HSET', KEYS[1], i, i) end"

// loop sends a command over and over, until the test ends.
func loop(t *testing.T, redis *testenv.Redis, name string, args ...string) {
	conn := redis.Dial()
	if _, err := conn.Do("CLIENT", "SETNAME", name); err != nil {
		t.Fatal(err)
	}
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	sending.Go(func() {
		for t.Context().Err() == nil {
			if _, err := conn.Do(args...); err != nil {
				return
			}
			time.Sleep(2 * time.Millisecond)
		}
	})
}

// eventually looks until a report passes, since a short look at a starved server may miss things.
func eventually(t *testing.T, url string, passes func(look.Report) bool) (r look.Report) {
	t.Helper()
	for range 10 {
		var err error
		r, err = look.At(t.Context(), url, "seed", 1500*time.Millisecond)
		if err != nil {
			t.Fatal(err)
		}
		if passes(r) {
			return r
		}
	}
	t.Fatalf("the last report is %+v", r)
	return r
}

func namesTheHash(key string) func(look.Report) bool {
	return func(r look.Report) bool {
		return len(r.Keys) > 0 && r.Keys[0].Key == key && r.Keys[0].Command == "hgetall" &&
			r.Commands[0].Command == "hgetall" && len(r.Clients) > 0 && r.Clients[0].Name == "reader"
	}
}

func TestLookWorksWithWhatTheServerAllows(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ forbidden, unseen []string }{
		"everything":    {},
		"no slow log":   {[]string{"-slowlog"}, []string{"SLOWLOG"}},
		"no MONITOR":    {[]string{"-monitor"}, []string{"MONITOR"}},
		"no statistics": {[]string{"-info", "-monitor"}, []string{"INFO", "MONITOR"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			redis := testenv.StartRedis(t, testenv.RedisOptions{Args: []string{"--slowlog-log-slower-than", "300"}})
			redis.Do(slices.Concat([]string{"ACL", "SETUSER", "ops", "on", ">pw", "~*", "+@all"}, c.forbidden)...)
			redis.Do("EVAL", fill, "1", "large\xff", "10000")
			redis.Do("EVAL", fill, "1", "small", "3")
			changes := redis.Do("INFO", "persistence").Field("rdb_changes_since_last_save")
			loop(t, redis, "reader", "HGETALL", "large\xff")
			loop(t, redis, "bystander", "HGETALL", "small")

			r := eventually(t, "redis://ops:pw@"+redis.Addr, namesTheHash(`large\xff`))
			if k := r.Keys[0]; k.Elements != 10000 || !strings.Contains(k.Remedy, "HSCAN") {
				t.Errorf("the key is %+v", k)
			}
			for _, command := range c.unseen {
				if !strings.Contains(strings.Join(r.Unseen, "\n"), command+" was refused") {
					t.Errorf("it does not say that %s was refused: %q", command, r.Unseen)
				}
			}
			now := redis.Do("INFO", "persistence").Field("rdb_changes_since_last_save")
			if now != changes || redis.Calls("keys")+redis.Calls("scan") > 0 {
				t.Errorf("it wrote or listed keys: %s", redis.Do("INFO", "commandstats").Text)
			}
			if left, err := redis.Try("HOTKEYS", "GET"); err == nil && left.String() != "(nil)" {
				t.Errorf("it left a session of HOTKEYS: %v", left)
			}
		})
	}
}

func TestLookNamesAClientFromTheListAlone(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	redis.Do("EVAL", "for i = 1, 20000 do redis.call('SET', i, i) end", "0")
	loop(t, redis, "sweeper", "KEYS", "none*")
	redis.Do("ACL", "SETUSER", "default", "-monitor", "-slowlog")
	eventually(t, redis.URL(), func(r look.Report) bool {
		return len(r.Clients) > 0 && r.Clients[0].Name == "sweeper" && strings.Contains(r.Commands[0].Remedy, "SCAN")
	})
}

func TestLookCoversACluster(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t)
	owner := cluster.Primaries[cluster.Owner(cluster.Slot("large"))]
	seed := cluster.Primaries[(cluster.Owner(cluster.Slot("large"))+1)%len(cluster.Primaries)]
	owner.Do("EVAL", fill, "1", "large", "10000")
	loop(t, owner, "reader", "HGETALL", "large")
	r := eventually(t, seed.URL(), namesTheHash("large"))
	if r.Keys[0].Server != owner.Addr || len(r.Servers) != len(cluster.Nodes()) {
		t.Errorf("the key is on %s, of %+v", r.Keys[0].Server, r.Servers)
	}
}

func TestLookSaysWhyItSawNothing(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t, testenv.RedisOptions{Password: "right"})
	for url, want := range map[string]string{"redis://": "NOAUTH", "redis://:wrong@": "WRONGPASS"} {
		_, err := look.At(t.Context(), url+redis.Addr, "seed", 100*time.Millisecond)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("with %s the error is %v, want %s", url, err, want)
		}
	}
}

func TestLookReportsWhatItHasWhenInterrupted(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	ctx, interrupt := context.WithCancel(t.Context())
	var looking sync.WaitGroup
	looking.Go(func() {
		if r, err := look.At(ctx, redis.URL(), "seed", time.Hour); err != nil || len(r.Servers) != 1 {
			t.Errorf("got %+v, %v", r, err)
		}
	})
	for redis.Calls("slowlog|get") == 0 {
		time.Sleep(10 * time.Millisecond)
	}
	interrupt()
	looking.Wait()
}
