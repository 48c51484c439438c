package apiv1

import (
	"encoding/hex"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable makes s safe for a terminal: each byte that is not part of a
// printable character becomes \xNN. Applying it twice changes nothing more.
func Printable(s string) string { return escape(s, false) }

// EscapeKey writes a key, which may hold any bytes, as printable text that
// UnescapeKey turns back into the same bytes.
func EscapeKey(key string) string { return escape(key, true) }

// UnescapeKey reads each \xNN as one byte. Any other backslash stands for
// itself, so that a key such as App\Models\User can be typed as it is.
func UnescapeKey(text string) string {
	var key strings.Builder
	for i := 0; i < len(text); i++ {
		if b, ok := escapedByte(text[i:]); ok {
			key.WriteByte(b)
			i += len(`xNN`)
		} else {
			key.WriteByte(text[i])
		}
	}
	return key.String()
}

func escape(s string, reversible bool) string {
	var text strings.Builder
	for s != "" {
		r, size := utf8.DecodeRuneInString(s)
		_, looksEscaped := escapedByte(s)
		invalid := r == utf8.RuneError && size == 1
		if invalid || !unicode.IsPrint(r) || reversible && looksEscaped {
			for i := range size {
				text.WriteString(`\x` + hex.EncodeToString([]byte{s[i]}))
			}
		} else {
			text.WriteString(s[:size])
		}
		s = s[size:]
	}
	return text.String()
}

// escapedByte decodes a \xNN at the start of s.
func escapedByte(s string) (byte, bool) {
	if len(s) < len(`\xNN`) || s[:2] != `\x` {
		return 0, false
	}
	b, err := hex.DecodeString(s[2:4])
	if err != nil {
		return 0, false
	}
	return b[0], true
}

// ExactClass returns the pattern, for a rule or a filter, that matches only this class of jobs.
func ExactClass(class string) string {
	return strings.NewReplacer(`*`, `\*`, `?`, `\?`, `[`, `\[`, `\`, `\\`).Replace(class)
}
