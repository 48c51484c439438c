package placement

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/tenantkey"
	"github.com/heatsink/heatsink/shard"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

// A mover looks only at a change's sources, targets and prefix, so they must cover every key that changes owner.
func TestChangeCoversEveryKeyThatMoves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	shards, tenants := []string{"a", "b", "c"}, []string{"acme", "acme2", "a*", "{x}", "{", "{}"}
	for _, text := range []string{"t:<tenant>:*", "t:{<tenant>}:*", "{t:<tenant>:*", "{app}:<tenant>:*"} {
		pattern, layout, moved := must(tenantkey.Parse(text)), &Layout{Slots: must(shard.NewMap(shards...))}, 0
		for range 40 {
			c := Change{From: layout}
			if random.IntN(5) == 0 {
				c.To = layout.WithSlots(must(layout.Slots.Rebalance(shards[random.IntN(len(shards)):]...)))
			} else {
				c.Tenant = pick(tenants...)
				c.To = layout.WithTenant(pattern, c.Tenant, pick("a", "big", Spread))
			}
			sources, targets := c.Sources(), c.Targets()
			for i := range 200 {
				key := fmt.Appendf(nil, "%s%s%d%s", pattern.Prefix(pick(tenants...)), pick("", "{", "{tag}"), i, pick("", "}"))
				from, to := c.From.Owner(key), c.To.Owner(key)
				if from == to {
					continue
				}
				moved++
				if !slices.Contains(sources, from) || !slices.Contains(targets, to) || !bytes.HasPrefix(key, []byte(c.Prefix())) || c.Leaves(from, key) != to {
					t.Fatalf("under %s, %q goes from %s to %s in a move of %q from %v to %v", text, key, from, to, c.Prefix(), sources, targets)
				}
			}
			layout = c.To
		}
		if moved == 0 {
			t.Errorf("under %s no key moved", text)
		}
	}
}

// Signposts and shared states hold this form. It must never be regenerated.
const format1 = `{"version":1,"revision":3145730,"switches":1,` +
	`"layout":{"slots":{"version":1,"shards":{"a":[[0,8191]],"b":[[8192,16383]]}},"pattern":"t:{<tenant>}:*","tenants":{"acme":"big"}},` +
	`"phase":"holding","move":"k3x9ab2q","tenant":"acme",` +
	`"copies":{"slots":{"version":1,"shards":{"a":[[0,8191]],"b":[[8192,16383]]}},"pattern":"t:{<tenant>}:*","tenants":{"acme":""}}}`

func TestFormat1Opens(t *testing.T) {
	s := must(Parse([]byte(format1)))
	for key, want := range map[string]string{"t:{acme}:foo": "big b true", "t:{acme}:bar": "big a true", "foo": "b b false"} {
		if got := fmt.Sprint(s.Layout.Owner([]byte(key)), " ", s.Copies.Owner([]byte(key)), " ", s.Holds([]byte(key))); got != want {
			t.Errorf("%s: the owners and the hold are %s, want %s", key, got, want)
		}
	}
	if _, err := Parse([]byte(`{"version":3,"layout":7}`)); err == nil || !strings.Contains(err.Error(), "upgrade") {
		t.Errorf("a later version: %v", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(format1)
	f.Add(`{"version":1,"layout":{}}`)
	f.Add(`{"version":1,"layout":null,"phase":"copying"}`)
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse([]byte(text))
		if err != nil {
			return
		}
		s.Hides("a", []byte("t:{acme}:foo"))
		if again, err := Parse(s.Encode()); err != nil || !bytes.Equal(again.Encode(), s.Encode()) {
			t.Errorf("%s does not read back: %v", s.Encode(), err)
		}
	})
}
