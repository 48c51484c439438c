package shard_test

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestSlotAgreesWithRedis(t *testing.T) {
	conn := testenv.StartRedis(t, testenv.RedisOptions{
		Args: []string{"--cluster-enabled", "yes", "--cluster-port", strconv.Itoa(testenv.Port(t))},
	}).Dial()
	random := rand.New(rand.NewPCG(1, 1))
	keys := []string{"", "{}", "{}a", "{{a}}", "}a{", "a{}{b}", "{a}{b}", "{a"}
	for range 2000 {
		key := make([]byte, random.IntN(40))
		for i := range key {
			key[i] = byte(random.Uint32())
			if random.IntN(10) == 0 {
				key[i] = "{}"[random.IntN(2)]
			}
		}
		keys = append(keys, string(key))
	}
	for _, key := range keys {
		want, err := conn.Do("CLUSTER", "KEYSLOT", key)
		if got := shard.Slot([]byte(key)); err != nil || strconv.Itoa(got) != want.Text {
			t.Fatalf("Slot(%q) = %d; Redis says %v, %v", key, got, want, err)
		}
	}
}

func TestSlotDoesNotAllocate(t *testing.T) {
	key := []byte("user:{1000}:followers")
	if n := testing.AllocsPerRun(100, func() { shard.Slot(key) }); n != 0 {
		t.Fatalf("%v allocations", n)
	}
}

func TestNewMapIsEvenInAnyOrder(t *testing.T) {
	var names []string
	for n := 1; n <= 12; n++ {
		names = append(names, "s"+strconv.Itoa(n))
		m := newMap(t, names...)
		for _, name := range names {
			if extra := m.Owned(name) - shard.Slots/n; extra != 0 && extra != 1 {
				t.Errorf("%s of %d owns %d slots", name, n, m.Owned(name))
			}
		}
		slices.Reverse(names)
		if !m.Equal(newMap(t, names...)) {
			t.Errorf("the order of %v matters", names)
		}
	}
}

func TestNewMapRefusesBadNames(t *testing.T) {
	for want, names := range map[string][]string{"not 0": nil, "no name": {"a", ""}, `named "a"`: {"a", "b", "a"}, "UTF-8": {"\xff"}} {
		if _, err := shard.NewMap(names...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("NewMap(%q): %v, want %q", names, err, want)
		}
	}
}

func TestReconcileMovesNothing(t *testing.T) {
	before := newMap(t, "m", "x")
	grown, err := before.Reconcile("x", "a", "m", "p")
	if err != nil {
		t.Fatal(err)
	}
	names := grown.Names()
	for slot := range shard.Slots {
		if got := names[grown.Index(slot)]; got != before.Owner(slot) {
			t.Fatalf("slot %d moved to %s", slot, got)
		}
	}
	if grown.Equal(newMap(t, names...)) {
		t.Error("Equal misses a different placement")
	}
	if _, err := grown.Reconcile("m", "x"); err != nil {
		t.Errorf("dropping shards that own nothing: %v", err)
	}
	if _, err := grown.Reconcile("a", "p"); err == nil || !strings.Contains(err.Error(), `"m"`) || !strings.Contains(err.Error(), `"x"`) {
		t.Errorf("dropping both owners: %v", err)
	}
}

// Every later version must read this.
const version1 = `{"version":1,"shards":{"a":[[0,99],[101,16383]],"b":[[100,100]],"idle":[]}}`

func TestStoredForm(t *testing.T) {
	m, err := shard.ParseMap([]byte(version1))
	if err != nil {
		t.Fatal(err)
	}
	if got := m.Owner(99) + m.Owner(100) + m.Owner(101); got != "aba" {
		t.Errorf("owners of 99 to 101: %s", got)
	}
	if data, err := m.MarshalJSON(); err != nil || string(data) != version1 {
		t.Errorf("stored again: %s, %v", data, err)
	}
}

func TestParseMapNamesTheFault(t *testing.T) {
	for data, want := range map[string]string{
		`{"version":2,"shards":[1]}`:                           "version 2",
		`{"shards":{"a":[[0,16383]]}}`:                         "no version",
		`{"version":1,"shards":{"a":[[0,16382]]}}`:             "slot 16383 to no shard",
		`{"version":1,"shards":{"a":[[0,16384]]}}`:             "invalid range",
		`{"version":1,"shards":{"a":[[0,16383]],"b":[[5,5]]}}`: `slot 5 to both "a" and "b"`,
		`{"version":1,"shards":{"a":[[0,`:                      "unexpected end",
	} {
		if _, err := shard.ParseMap([]byte(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %q", data, err, want)
		}
	}
}

func FuzzParseMap(f *testing.F) {
	f.Add([]byte(version1))
	f.Fuzz(func(t *testing.T, data []byte) {
		m, err := shard.ParseMap(data)
		if err != nil {
			return
		}
		stored, _ := m.MarshalJSON()
		again, err := shard.ParseMap(stored)
		if err != nil || !again.Equal(m) {
			t.Fatalf("%s does not read back: %v", stored, err)
		}
		if twice, _ := again.MarshalJSON(); !bytes.Equal(twice, stored) {
			t.Fatalf("stored as %s, then as %s", stored, twice)
		}
	})
}

func BenchmarkSlot(b *testing.B) {
	key := []byte("key:000000012345")
	for b.Loop() {
		shard.Slot(key)
	}
}

func newMap(t *testing.T, names ...string) *shard.Map {
	t.Helper()
	m, err := shard.NewMap(names...)
	if err != nil {
		t.Fatal(err)
	}
	return m
}
