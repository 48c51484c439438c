package rowkey

import (
	"strings"
	"testing"
	"unicode"
)

func TestSpelling(t *testing.T) {
	for key, spelt := range map[string]string{
		"user:42":           "user:42",
		"Zoë 東京":            "Zoë 東京",
		"\x80\x00a\xc3\xab": `\x80\x00a\xC3\xAB`,
		"\x1b[2J\n":         `\x1B[2J\x0A`,
		"a\u202eb":          `a\xE2\x80\xAEb`,
		`C:\xfiles\`:        `C:\xfiles\`,
		`\x41`:              `\x5Cx41`,
	} {
		if got := Format(key); got != spelt {
			t.Errorf("Format(%q) = %s, want %s", key, got, spelt)
		}
		if got := string(Parse(spelt)); got != key {
			t.Errorf("Parse(%s) = %q, want %q", spelt, got, key)
		}
	}
	if got := string(Parse(`\xff\xFf`)); got != "\xff\xff" {
		t.Errorf("lower-case digits gave %q", got)
	}
}

func FuzzRoundTrip(f *testing.F) {
	f.Add("\\\\x4\x00\\x41\xff")
	f.Fuzz(func(t *testing.T, key string) {
		spelt := Format(key)
		if string(Parse(spelt)) != key || strings.ContainsFunc(spelt, unicode.IsControl) {
			t.Errorf("%q is spelt %q and read as %q", key, spelt, Parse(spelt))
		}
	})
}
