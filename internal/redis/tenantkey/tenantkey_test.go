package tenantkey

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/glob"
)

func TestSplit(t *testing.T) {
	long := strings.Repeat("x", maxName)
	for _, c := range []struct{ pattern, key, tenant, rest string }{
		{"t:<tenant>:*", "t:acme:cart:1", "acme", "cart:1"},
		{"t:<tenant>:*", "t:acme2:cart", "acme2", "cart"},
		{"t:<tenant>:*", "t:acme:", "acme", ""},
		{"t:<tenant>:*", "t:a*[:k", "a*[", "k"},
		{"t:<tenant>:*", "t:" + long + ":k", long, "k"},
		{"t:<tenant>:*", "t:" + long + "x:k", "", ""},
		{"t:<tenant>:*", "t:acme", "", ""},
		{"t:<tenant>:*", "t::k", "", ""},
		{"t:<tenant>:*", "xt:acme:k", "", ""},
		{"{<tenant>}:*", "{a:b}:k", "a:b", "k"},
		{"<tenant>/*", "acme/k/l", "acme", "k/l"},
	} {
		p, err := Parse(c.pattern)
		if err != nil || p.String() != c.pattern {
			t.Fatal(p, err)
		}
		key := []byte(c.key)
		if tenant, rest := p.Split(key); string(tenant) != c.tenant || string(rest) != c.rest ||
			(tenant == nil) != (c.tenant == "") {
			t.Errorf("%s in %s: got %q and %q", c.pattern, c.key, tenant, rest)
		}
		if testing.AllocsPerRun(1, func() { p.Split(key) }) > 0 {
			t.Errorf("%s allocates", c.key)
		}
	}
	if tenant, _ := (Pattern{}).Split([]byte("t:acme:k")); tenant != nil {
		t.Errorf("the zero pattern found %q", tenant)
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"": "once", "t:*": "once", "<tenant>:<tenant>:*": "once", "t:<tenant>": "end in *",
		"t:<tenant>*": "where the name ends", "*:<tenant>:*": "no wildcard", "t:<tenant>:?:*": "no wildcard",
	} {
		if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
	p, _ := Parse("t:<tenant>::*")
	for name, want := range map[string]string{"": "no name", "a::b": "ends at", "a:": "ends at",
		strings.Repeat("x", 257): "limit"} {
		if err := p.Check(name); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", name, err, want)
		}
	}
}

func FuzzGlobAgreesWithSplit(f *testing.F) {
	f.Add("t:<tenant>:*", "acme", "t:acme2:k")
	f.Add("t:<tenant>:*", "a*", "t:ab:k")
	f.Add("t:<tenant>:*", "[a]?\\", "t:[a]?\\:k")
	f.Add("[<tenant>]::*", "a", "[a]:::k")
	f.Fuzz(func(t *testing.T, pattern, tenant, key string) {
		p, err := Parse(pattern)
		if err != nil || p.Check(tenant) != nil {
			return
		}
		set, err := glob.Compile(p.Glob(tenant))
		if err != nil {
			t.Fatal(err)
		}
		if found, _ := p.Split([]byte(key)); set.Match([]byte(key)) != (string(found) == tenant) {
			t.Errorf("Split found %q, and %q disagrees", found, p.Glob(tenant))
		}
	})
}
