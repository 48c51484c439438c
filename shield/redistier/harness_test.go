package redistier_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/shield/redistier"
	"github.com/heatsink/heatsink/test/testenv"
)

// A deployment is some Redis primaries and the clients by which a Tier reaches them.
type deployment struct {
	primaries []*testenv.Redis
	clients   map[string]redis.UniversalClient
}

func standalone(t *testing.T, n int) deployment {
	d := deployment{clients: map[string]redis.UniversalClient{}}
	for i := range n {
		d.primaries = append(d.primaries, testenv.StartRedis(t))
		d.clients[fmt.Sprint(i)] = dial(t, d.primaries[i].Addr)
	}
	return d
}

func cluster(t *testing.T) deployment {
	c := testenv.StartCluster(t)
	client := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{c.Primaries[0].Addr},
		ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return deployment{c.Primaries, map[string]redis.UniversalClient{"cluster": client}}
}

func dial(t *testing.T, addr string) *redis.Client {
	client := redis.NewClient(&redis.Options{Addr: addr, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// tier returns a Tier that, unless opts say otherwise, is patient and forgets nothing during a test.
func (d deployment) tier(t *testing.T, opts redistier.Options) *redistier.Tier {
	for _, setting := range []*time.Duration{&opts.TTL, &opts.ShortTTL, &opts.Timeout} {
		if *setting == 0 {
			*setting = time.Hour
		}
	}
	tier, err := redistier.New(d.clients, opts)
	must(t, err)
	return tier
}

// stored returns, for each primary, the numbers of the entries of key that it holds.
func (d deployment) stored(t *testing.T, key string) (numbers [][]string, total int) {
	for _, primary := range d.primaries {
		names, err := dial(t, primary.Addr).Keys(t.Context(), "*").Result()
		must(t, err)
		var here []string
		for _, name := range names {
			if strings.HasSuffix(name[:len(name)-1], "}:"+key+"#") {
				here = append(here, name[len(name)-1:])
			}
		}
		slices.Sort(here)
		numbers, total = append(numbers, here), total+len(here)
	}
	return numbers, total
}

// heat reads key as hot until all its copies exist.
func (d deployment) heat(t *testing.T, tier *redistier.Tier, key, value string) {
	t.Helper()
	testenv.Eventually(t, "all copies", func() error {
		for range 50 {
			wantGet(t, tier, key, true, unwanted, value)
		}
		if _, n := d.stored(t, key); n != 9 {
			return fmt.Errorf("%d entries", n)
		}
		return nil
	})
}

func loads(value string) func() ([]byte, error) {
	return func() ([]byte, error) { return []byte(value), nil }
}

func unwanted() ([]byte, error) { return nil, errors.New("it should not have been loaded") }

func wantGet(t *testing.T, tier *redistier.Tier, key string, hot bool, load func() ([]byte, error), want string) {
	t.Helper()
	if got, err := tier.Get(t.Context(), key, hot, load); err != nil || string(got) != want {
		t.Fatalf("%q: got %q, %v; want %q", key, got, err, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
