package glob_test

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/glob"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestMistakesAreNamed(t *testing.T) {
	for pattern, want := range map[string]string{
		"": "is empty", "a[b": "[ with no ]", `a\`: "ends in a backslash", "a[]": "nothing between",
		`[a\`: "[ with no ]",
	} {
		if err := glob.Check(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", pattern, err, want)
		}
	}
}

func TestMatchesAsRedisDoes(t *testing.T) {
	redis := testenv.StartRedis(t).Dial()
	random := rand.New(rand.NewPCG(1, 2))
	word := func(parts ...string) (s string) {
		for range 1 + random.IntN(5) {
			s += parts[random.IntN(len(parts))]
		}
		return s
	}
	keys := map[string]bool{}
	for range 300 {
		key := word("a", "b", "c", "/", "*", "[", "\xff")
		keys[key] = true
		if _, err := redis.Do("SET", key, ""); err != nil {
			t.Fatal(err)
		}
	}
	for range 500 {
		pattern := word("a", "b", "/", "*", "*", "?", "[ab]", "[^a]", "[c-a]", `\*`, `[\[]`, "\xff")
		set, err := glob.Compile(pattern)
		if err != nil {
			t.Fatal(err)
		}
		reply, _ := redis.Do("KEYS", pattern)
		for key := range keys {
			want := slices.ContainsFunc(reply.Elems, func(r testenv.Reply) bool { return r.Text == key })
			if set.Match([]byte(key)) != want {
				t.Fatalf("%q against %q: Redis says %v", pattern, key, want)
			}
		}
	}
}

// A pattern with every special byte escaped matches its own text and nothing longer.
func FuzzCompile(f *testing.F) {
	f.Add("user:[^a-c]*?\\")
	escape := strings.NewReplacer(`\`, `\\`, "*", `\*`, "?", `\?`, "[", `\[`)
	f.Fuzz(func(t *testing.T, text string) {
		if set, err := glob.Compile(text); err == nil {
			set.Match([]byte(text))
		}
		set, err := glob.Compile("k" + escape.Replace(text))
		if err != nil || !set.Match([]byte("k"+text)) || set.Match([]byte("k"+text+"x")) {
			t.Fatalf("%q: %v", text, err)
		}
	})
}

func TestReadings(t *testing.T) {
	for _, c := range []struct {
		pattern, key string
		want         bool
	}{
		{`App\Models\User:1`, `App\Models\User:1`, true},
		{`App\Models\*`, `App\Models\User:1`, true},
		{`App\\Models\\*`, `App\Models\User:1`, true},
		{`cart[7]`, `cart[7]`, true},
		{`cart[7]`, `cart7`, true},
		{`a\*b`, `a*b`, true},
		{`a\*b`, `axb`, false},
		{`App\Models\*`, `App\Views\Home`, false},
	} {
		set, err := glob.Compile(glob.Readings(c.pattern)...)
		if got := set.Match([]byte(c.key)); err != nil || got != c.want {
			t.Errorf("%s matches %s: %v, %v", c.pattern, c.key, got, err)
		}
	}
}
