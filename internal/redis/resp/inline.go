package resp

import (
	"bytes"
	"encoding/hex"
	"strings"
)

const errQuotes = ProtocolError("unbalanced quotes in request")

func parseInline(buf []byte, args [][]byte) ([][]byte, int, error) {
	end := bytes.IndexByte(buf[:min(len(buf), maxLine+1)], '\n')
	if end < 0 {
		if len(buf) > maxLine {
			return args, 0, ProtocolError("too big inline request")
		}
		return args, 0, nil
	}
	line := buf[:end]
	given := len(args)
	for {
		line = bytes.TrimLeft(line, spaces)
		if len(line) == 0 {
			return args, end + 1, nil
		}
		word, rest, ok := nextWord(line)
		if !ok {
			return args[:given], 0, errQuotes
		}
		args, line = append(args, word), rest
	}
}

const spaces = " \t\r\v\f"

// nextWord takes one word, which a quoted part ends.
func nextWord(line []byte) (word, rest []byte, ok bool) {
	i := bytes.IndexAny(line, " \t\r\"'")
	if i < 0 {
		return line, nil, true
	}
	quote := line[i]
	if quote != '"' && quote != '\'' {
		return line[:i], line[i:], true
	}
	word = append([]byte{}, line[:i]...)
	for rest = line[i+1:]; len(rest) > 0; {
		c, n := rest[0], 1
		switch {
		case c == quote:
			rest = rest[1:]
			return word, rest, len(rest) == 0 || strings.IndexByte(spaces, rest[0]) >= 0
		case c != '\\' || len(rest) == 1:
		case quote == '"':
			c, n = unescape(rest)
		case rest[1] == '\'':
			c, n = '\'', 2
		}
		word, rest = append(word, c), rest[n:]
	}
	return nil, nil, false
}

// unescape reads the backslash sequence that starts s.
func unescape(s []byte) (c byte, n int) {
	if s[1] == 'x' && len(s) >= 4 {
		var b [1]byte
		if _, err := hex.Decode(b[:], s[2:4]); err == nil {
			return b[0], 4
		}
	}
	if i := strings.IndexByte("nrtba", s[1]); i >= 0 {
		return "\n\r\t\b\a"[i], 2
	}
	return s[1], 2
}
