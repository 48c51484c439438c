package shard_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"pgregory.net/rapid"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/test/testenv"

	_ "github.com/go-sql-driver/mysql"
)

// halves returns a fleet with the shards on a and b, and an empty store big. A store's handle is its name.
func halves(t *testing.T, opts shard.FleetOptions) *shard.Fleet[string] {
	t.Helper()
	opts.Ranges = []shard.Range{{128, 255, "b"}, {0, 127, "a"}}
	f, err := shard.NewFleet(t.Context(), map[string]string{"a": "a", "b": "b", "big": "big"}, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

func TestReadsFindWhatWritesPlaced(t *testing.T) {
	f := halves(t, shard.FleetOptions{Pins: map[string]string{"pinned": "big", "both": "big"}, Spread: []string{"spread", "both"}})
	ctx := t.Context()
	rapid.Check(t, func(t *rapid.T) {
		tenant := rapid.OneOf(rapid.SampledFrom([]string{"pinned", "pinned2", "both", "spread"}), rapid.StringN(1, 20, -1)).Draw(t, "tenant")
		key := string(rapid.SliceOfN(rapid.Byte(), 1, 20).Draw(t, "key"))
		read, err1 := f.Read(ctx, tenant, key)
		places, err2 := f.Places(tenant)
		var written shard.Place[string]
		err3 := f.Write(ctx, tenant, key, func(_ context.Context, p shard.Place[string]) error { written = p; return nil })
		if err := errors.Join(err1, err2, err3); err != nil || read != written || !slices.Contains(places, read) || read.DB != read.Store {
			t.Fatalf("read %v, wrote %v, %v", read, written, err)
		}
		want := []string{"a", "b"}[read.Shard/128]
		if tenant == "pinned" || tenant == "both" {
			want = "big"
		}
		if spread := tenant == "spread" || tenant == "both"; read.Store != want || spread != (len(places) == 256) {
			t.Fatalf("got %v among %d places, want it on %s", read, len(places), want)
		}
	})
}

// A copy command can select a shard's rows in SQL.
func TestLogicalShardsAreThoseOfSQLsCRC32(t *testing.T) {
	db, f := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary.DB, halves(t, shard.FleetOptions{Spread: []string{"chatty"}})
	for _, tenant := range []string{"acme", "42", "Café Zoë", "chatty"} {
		var want int
		err := db.QueryRowContext(t.Context(), "SELECT CRC32(IF(? = 'chatty', CONCAT('chatty', CHAR(0), 'general'), ?)) % 256", tenant, tenant).Scan(&want)
		if got, _ := f.Read(t.Context(), tenant, "general"); err != nil || got.Shard != want {
			t.Errorf("%s: got %d, want %d: %v", tenant, got.Shard, want, err)
		}
	}
}

func TestLoadIsCountedByTenantStoreAndShard(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := halves(t, shard.FleetOptions{Pins: map[string]string{"mega": "big"}, Spread: []string{"chatty"}})
		for i := range 25_600 {
			_, _ = f.Read(t.Context(), "chatty", fmt.Sprint("channel-", i))
		}
		failure := errors.New("failed")
		if err := f.Write(t.Context(), "mega", "", func(context.Context, shard.Place[string]) error { return failure }); !errors.Is(err, failure) {
			t.Errorf("got %v", err)
		}
		for _, s := range f.Shards() {
			if s.Reads < 70 || s.Reads > 130 || s.Writes > 0 {
				t.Errorf("got %+v, want about 100 reads", s)
			}
		}
		load := f.Load()
		if len(load.Keys) != 2 || load.Keys[0].Key != "chatty" || load.Keys[0].Reads != 25_600 ||
			load.Shards[0].Reads+load.Shards[1].Reads != 25_600 || load.Shards[2].Writes != 1 {
			t.Errorf("got %+v", load)
		}
	})
}

func TestRequestsThatCannotBePlacedAreRefused(t *testing.T) {
	f := halves(t, shard.FleetOptions{Spread: []string{"chatty"}})
	for tenant, want := range map[string]string{"": "no name", "chatty": "needs a key"} {
		if _, err := f.Read(t.Context(), tenant, ""); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %v", tenant, err)
		}
	}
}

func TestInvalidFleetOptionsAreNamedAtOnce(t *testing.T) {
	two := map[string]int{"a": 0, "b": 0}
	for _, c := range []struct {
		stores map[string]int
		opts   shard.FleetOptions
		want   []string
	}{
		{nil, shard.FleetOptions{Shards: -1, HoldWait: 30}, []string{"needs a store", "HoldWait must", "Shards must"}},
		{two, shard.FleetOptions{}, []string{"0-255 are in none"}},
		{two, shard.FleetOptions{
			Ranges: []shard.Range{{0, 100, "a"}, {90, 127, "c"}, {130, 256, "b"}, {140, 250, "b"}},
			Pins:   map[string]string{"acme": "bgi", "acme ": "a"}, Spread: []string{""}, //nolint:gocritic // the space is the case
		}, []string{"90-100 are in two", `names "c"`, "130-256 must", "128-139 are in none", "251-255 are in none", `"bgi"`, "space", "in Spread"}},
	} {
		_, err := shard.NewFleet(t.Context(), c.stores, c.opts)
		for _, part := range c.want {
			if !strings.Contains(fmt.Sprint(err), part) {
				t.Errorf("%q is missing from: %v", part, err)
			}
		}
	}
}
