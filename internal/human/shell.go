package human

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/heatsink/heatsink/internal/apiv1"
)

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// ShellWord makes s one word of a shell command, which can be shown and pasted whatever s holds.
func ShellWord(s string) string {
	switch {
	case plainWord.MatchString(s):
		return s
	case apiv1.Printable(s) == s:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	// Octal, because shells disagree on where a hexadecimal escape ends.
	var word strings.Builder
	for _, b := range []byte(s) {
		if plainWord.Match([]byte{b}) {
			word.WriteByte(b)
		} else {
			fmt.Fprintf(&word, `\%03o`, b)
		}
	}
	return "$'" + word.String() + "'"
}

// Flags writes pairs of a name and a value for a shell, each after a space. It leaves out those with no value.
func Flags(pairs ...string) (text string) {
	for pair := range slices.Chunk(pairs, 2) {
		switch name, value := pair[0], pair[1]; {
		case strings.HasPrefix(value, "-"): // It must not be taken for a flag itself.
			text += " --" + name + "=" + ShellWord(value)
		case value != "":
			text += " --" + name + " " + ShellWord(value)
		}
	}
	return text
}
