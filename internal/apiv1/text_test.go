package apiv1

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func TestEscapeKey(t *testing.T) {
	for key, want := range map[string]string{
		"link:42":         "link:42",
		"café 日本":         "café 日本",
		`App\Models\User`: `App\Models\User`,
		"\x1b[2J\r\n":     `\x1b[2J\x0d\x0a`,
		"\xff\x00":        `\xff\x00`,
		"\u202eevil":      `\xe2\x80\xaeevil`,
		`\x41`:            `\x5cx41`,
	} {
		if got := EscapeKey(key); got != want {
			t.Errorf("EscapeKey(%q) = %s, want %s", key, got, want)
		}
	}
}

func FuzzEscapeKey(f *testing.F) {
	for _, key := range []string{"", `\`, `\x4`, `\\x41`, "\\\x00", "\\x\xff1", "\u009b\ufffd"} {
		f.Add(key)
	}
	f.Fuzz(func(t *testing.T, key string) {
		text := EscapeKey(key)
		if got := UnescapeKey(text); got != key {
			t.Errorf("%q came back as %q", key, got)
		}
		if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) || Printable(text) != text {
			t.Errorf("%q is not safe to print", text)
		}
	})
}
