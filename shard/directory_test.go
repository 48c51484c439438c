package shard_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/shard"
)

func TestDirectoryIsASnapshot(t *testing.T) {
	homes := map[string]shard.Home{"b": {Store: "x"}, "a*": {Shell: "y"}, "Café Zoë": {Store: "x"}, "homeless": {}}
	d, err := shard.NewDirectory(homes)
	if err != nil {
		t.Fatal(err)
	}
	clear(homes)
	var names []string
	for tenant := range d.All() {
		names = append(names, tenant)
	}
	if want := []string{"Café Zoë", "a*", "b"}; !slices.Equal(names, want) || d.Len() != len(want) {
		t.Errorf("got %q, want %q", names, want)
	}
	if home, ok := d.Lookup("acme"); ok {
		t.Errorf("a* gave acme the home %v", home)
	}
}

func TestNamesThatCouldNeverMatchAreRefused(t *testing.T) {
	for name, want := range map[string]string{
		"": "no name", "acme ": "space", "\u00a0acme": "space", "ac\u200bme": "does not show", "a\nb": "does not show", //nolint:gocritic // the space is the case
		"\xff": "UTF-8", strings.Repeat("x", 257): "limit of 256",
	} {
		if _, err := shard.NewDirectory(map[string]shard.Home{name: {Store: "x"}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", name, err, want)
		}
	}
}
