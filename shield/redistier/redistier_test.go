package redistier_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/shield/redistier"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestTier(t *testing.T) {
	for name, start := range map[string]func(*testing.T) deployment{
		"eight nodes": func(t *testing.T) deployment { return standalone(t, 8) },
		"cluster":     cluster,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := start(t)
			t.Run("copies lie apart", d.copiesLieApart)
			t.Run("changes reach every copy", d.changesReachEveryCopy)
			t.Run("a load that races a change is not stored", d.racingLoadIsNotStored)
			t.Run("copies go when the key cools", d.copiesGo)
			t.Run("misses are stored and errors are not", d.missesAreStored)
			t.Run("no shield reads behind an invalidation", d.shieldsUnderLoad)
			t.Run("a dead shard costs only its own keys", d.deadShard)
		})
	}
}

func (d deployment) copiesLieApart(t *testing.T) {
	tier := d.tier(t, redistier.Options{})
	keys := []string{"plain", "plain#1", "{tag}", "\xff\x00 *", ""}
	for _, key := range keys {
		wantGet(t, tier, key, false, loads("of "+key), "of "+key)
		if _, n := d.stored(t, key); n != 1 {
			t.Errorf("%q is cold, yet has %d entries", key, n)
		}
		d.heat(t, tier, key, "of "+key)
		numbers, _ := d.stored(t, key)
		for _, here := range numbers {
			copies := slices.DeleteFunc(here, func(n string) bool { return n == "0" })
			if len(copies) < 8/len(numbers) || len(copies) > (7+len(numbers))/len(numbers) {
				t.Errorf("%q: a node has the copies %v", key, copies)
			}
		}
	}
}

func (d deployment) changesReachEveryCopy(t *testing.T) {
	reader, writer := d.tier(t, redistier.Options{}), d.tier(t, redistier.Options{})
	for _, value := range []string{"first", "", "third"} {
		must(t, writer.Set(t.Context(), "changing", []byte(value)))
		d.heat(t, reader, "changing", value)
	}
	must(t, writer.Delete(t.Context(), "changing"))
	if numbers, n := d.stored(t, "changing"); n != 0 {
		t.Errorf("left: %v", numbers)
	}
}

func (d deployment) racingLoadIsNotStored(t *testing.T) {
	tier := d.tier(t, redistier.Options{})
	for _, hot := range []bool{false, true} {
		key := fmt.Sprint("racing ", hot)
		wantGet(t, tier, key, hot, func() ([]byte, error) {
			return []byte("old"), tier.Delete(t.Context(), key)
		}, "old")
		if numbers, n := d.stored(t, key); n != 0 {
			t.Errorf("stored: %v", numbers)
		}
		wantGet(t, tier, key, hot, func() ([]byte, error) {
			return []byte("old"), tier.Set(t.Context(), key, []byte("new"))
		}, "old")
		d.heat(t, tier, key, "new")
	}
}

func (d deployment) copiesGo(t *testing.T) {
	tier := d.tier(t, redistier.Options{ShortTTL: 300 * time.Millisecond})
	must(t, tier.Set(t.Context(), "cooling", []byte("v")))
	entries := func(ok func(int) bool) error {
		if numbers, n := d.stored(t, "cooling"); !ok(n) {
			return fmt.Errorf("stored: %v", numbers)
		}
		return nil
	}
	testenv.Eventually(t, "a copy", func() error {
		wantGet(t, tier, "cooling", true, unwanted, "v")
		return entries(func(n int) bool { return n > 1 })
	})
	testenv.Eventually(t, "only the original", func() error { return entries(func(n int) bool { return n == 1 }) })

	// Nor does a copy outlast its original.
	must(t, d.tier(t, redistier.Options{TTL: 300 * time.Millisecond}).Set(t.Context(), "cooling", []byte("v")))
	_, _ = d.tier(t, redistier.Options{}).Get(t.Context(), "cooling", true, unwanted)
	testenv.Eventually(t, "a load", func() error {
		for range 100 {
			if got, _ := tier.Get(t.Context(), "cooling", true, loads("next")); string(got) != "next" {
				return fmt.Errorf("got %q", got)
			}
		}
		return nil
	})
}

func (d deployment) missesAreStored(t *testing.T) {
	tier, down := d.tier(t, redistier.Options{}), errors.New("down")
	for _, step := range [][2]error{{down, down}, {shield.ErrNotFound, shield.ErrNotFound},
		{down, shield.ErrNotFound}} {
		if _, err := tier.Get(t.Context(), "missing", true,
			func() ([]byte, error) { return nil, step[0] }); !errors.Is(err, step[1]) {
			t.Errorf("got %v, want %v", err, step[1])
		}
	}
}

func (d deployment) shieldsUnderLoad(t *testing.T) {
	var row, acknowledged atomic.Int64
	instance := func(threshold float64) *shield.Shield[int64] {
		s, err := shield.New(func(context.Context, string) (int64, error) {
			defer time.Sleep(time.Millisecond) // widens the race
			return row.Load(), nil
		}, shield.Options{Name: "row", Tier: d.tier(t,
			redistier.Options{}), Threshold: threshold, TTL: -1, Timeout: time.Hour})
		must(t, err)
		t.Cleanup(s.Close)
		return s
	}
	ctx, stop := context.WithCancel(t.Context())
	var readers sync.WaitGroup
	defer readers.Wait()
	defer stop()
	for range 3 {
		s := instance(1)
		readers.Go(func() {
			for ctx.Err() == nil {
				least := acknowledged.Load()
				if got, err := s.Get(t.Context(), "k"); err != nil || got < least {
					t.Errorf("got %d, %v, after %d was acknowledged", got, err, least)
					return
				}
			}
		})
	}
	writer := instance(1e6)
	for i := range 100 {
		if n := row.Add(1); i%2 == 0 {
			must(t, writer.Invalidate(ctx, "k"))
		} else {
			must(t, writer.Set(ctx, "k", n))
		}
		acknowledged.Store(row.Load())
	}
}

// cutOff is a hook that fails the reads of one key, as its shard's death would.
type cutOff struct{ key string }

func (cutOff) DialHook(next redis.DialHook) redis.DialHook { return next }
func (cutOff) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (c cutOff) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if strings.Contains(fmt.Sprint(cmd.Args()...), c.key) {
			return io.EOF
		}
		return next(ctx, cmd)
	}
}

func (d deployment) deadShard(t *testing.T) {
	tier := d.tier(t, redistier.Options{})
	for _, client := range d.clients {
		client.AddHook(cutOff{"unlucky"})
	}
	must(t, tier.Set(t.Context(), "spared", []byte("stored")))
	wantGet(t, tier, "unlucky", false, loads("loaded"), "loaded")
	wantGet(t, tier, "spared", false, unwanted, "stored")
}

func TestOneNode(t *testing.T) {
	t.Parallel()
	d := standalone(t, 1)
	server := d.primaries[0]
	text := func(tier shield.Tier) *shield.Shield[string] {
		s, err := shield.New(func(context.Context, string) (string, error) {
			return "loaded", nil
		}, shield.Options{Name: "links", Tier: tier})
		must(t, err)
		t.Cleanup(s.Close)
		return s
	}

	t.Run("stored entries", func(t *testing.T) {
		s := text(d.tier(t, redistier.Options{}))
		for stored, want := range map[string]string{
			`1v"from version 1"`: "from version 1<nil>", "1n": "shield: not found", "1lLEASE": "loaded<nil>",
			"2 of a later version": "loaded<nil>", `1v{"of":"another type"}`: "loaded<nil>",
		} {
			server.Do("SET", "shield:{19j}:links:launch#0", stored)
			if got, err := s.Get(t.Context(), "launch"); got+fmt.Sprint(err) != want {
				t.Errorf("%s: got %q, %v; keys: %v", stored, got, err, server.Do("KEYS", "*"))
			}
		}
	})

	t.Run("out of memory", func(t *testing.T) {
		tier := d.tier(t, redistier.Options{})
		must(t, tier.Set(t.Context(), "kept", []byte("v")))
		server.Do("CONFIG", "SET", "maxmemory", "1")
		defer server.Do("CONFIG", "SET", "maxmemory", "0")
		wantGet(t, tier, "new", false, loads("w"), "w")
		wantGet(t, tier, "kept", true, unwanted, "v")
		if err := tier.Set(t.Context(), "kept", []byte("next")); err == nil || !strings.Contains(err.Error(), "OOM") {
			t.Errorf("got %v", err)
		}
		wantGet(t, tier, "kept", false, loads("next"), "next")
	})

	t.Run("frozen", func(t *testing.T) {
		relay := testenv.StartRelay(t, server.Addr)
		tier := deployment{clients: map[string]redis.UniversalClient{"far": dial(t, relay.Addr)}}.tier(t,
			redistier.Options{Timeout: 300 * time.Millisecond})
		relay.Hold(testenv.ToClient)
		s := text(tier)
		if got, err := s.Get(t.Context(), "frozen"); got != "loaded" || err != nil {
			t.Errorf("got %q, %v", got, err)
		}
		if err := s.Invalidate(t.Context(), "frozen"); err == nil || !strings.Contains(err.Error(), "node far") {
			t.Errorf("got %v", err)
		}
		relay.Restore()
		testenv.Eventually(t, "the node to be used again", func() error {
			wantGet(t, tier, "thawed", false, loads("v"), "v")
			_, err := tier.Get(t.Context(), "thawed", false, unwanted)
			return err
		})
	})
}

func TestInvalidOptionsAreNamedAtOnce(t *testing.T) {
	_, err := redistier.New(map[string]redis.UniversalClient{"": nil},
		redistier.Options{TTL: 60, ShortTTL: -1, Timeout: -1})
	for _, part := range []string{" TTL must", "60ns", "ShortTTL", "Timeout", "no name", "no client"} {
		if !strings.Contains(fmt.Sprint(err), part) {
			t.Errorf("%q is missing from: %v", part, err)
		}
	}
}
