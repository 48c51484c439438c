// Package rowkey writes and reads row keys with \xNN escapes, as the HBase shell does.
package rowkey

import (
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Parse returns the key that s spells. A backslash that does not begin \xNN is itself.
func Parse(s string) []byte { return Append(make([]byte, 0, len(s)), s) }

// Append adds the key that s spells to dst.
func Append(dst []byte, s string) []byte {
	for {
		i := strings.IndexByte(s, '\\')
		if i < 0 {
			return append(dst, s...)
		}
		dst, s = append(dst, s[:i]...), s[i:]
		if b, ok := escapeAt(s); ok {
			dst, s = append(dst, b), s[4:]
		} else {
			dst, s = append(dst, '\\'), s[1:]
		}
	}
}

// Format spells a key so that it is safe on a terminal and Parse gives it back.
// Printable text stays as it is; in a key that is not UTF-8, only ASCII does.
func Format[T string | []byte](key T) string {
	s := string(key)
	text := utf8.ValidString(s)
	var b strings.Builder
	b.Grow(len(s))
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		_, looksEscaped := escapeAt(s)
		if !looksEscaped && unicode.IsPrint(r) && (text || r < utf8.RuneSelf) {
			b.WriteString(s[:size])
		} else {
			for i := range size {
				fmt.Fprintf(&b, `\x%02X`, s[i])
			}
		}
		s = s[size:]
	}
	return b.String()
}

func escapeAt(s string) (byte, bool) {
	if len(s) < 4 || s[:2] != `\x` {
		return 0, false
	}
	var b [1]byte
	_, err := hex.Decode(b[:], []byte(s[2:4]))
	return b[0], err == nil
}
