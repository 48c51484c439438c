package resp

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"math"
)

// Raw is a complete reply as Redis sent it. Its methods look at the first value
// and are safe on any bytes.
type Raw []byte

// A Scanner finds where replies end.
type Scanner struct {
	// Where an incomplete reply stopped, and how many values it lacks.
	pos, left int
}

// maxNeeded is the most that Needs takes on trust.
const maxNeeded = 2 * MaxBulk

// Needs returns the least length that an incomplete reply can have. buf is what Scan was last given.
func (s *Scanner) Needs(buf []byte) int {
	if s.pos == len(buf) || buf[s.pos] != '$' {
		return len(buf)
	}
	n, next, _ := length(buf, s.pos, errBulk, errBulk)
	return next + int(min(n, maxNeeded)) + 2
}

// Scan returns the length of the reply at the start of buf. A length of 0 means
// that it is incomplete: call again with the same bytes and more.
func (s *Scanner) Scan(buf []byte) (int, error) {
	pos, left := s.pos, max(s.left, 1)
	for left > 0 {
		next, children, err := step(buf, pos)
		if next == 0 {
			s.pos, s.left = pos, left
			return 0, err
		}
		pos, left = next, left-1+children
	}
	*s = Scanner{}
	return pos, nil
}

// step passes one scalar, or the header of an aggregate. next is 0 if it is incomplete.
func step(buf []byte, pos int) (next, children int, err error) {
	if pos == len(buf) {
		return 0, 0, nil
	}
	kind := buf[pos]
	switch kind {
	case '+', '-', ':', '_', ',', '#', '(':
		if i := bytes.IndexByte(buf[pos:], '\n'); i >= 0 {
			return pos + i + 1, 0, nil
		}
		return 0, 0, nil
	case '$', '=', '!', '*', '~', '>', '%', '|':
	default:
		return 0, 0, fmt.Errorf("not a Redis reply: it starts with %q", kind)
	}
	n, next, err := length(buf, pos, errBulk, errBulk)
	switch {
	case next == 0:
		return 0, 0, err
	case n < -1 || n > math.MaxUint32<<4:
		return 0, 0, errBulk
	case n == -1:
		return next, 0, nil
	}
	switch kind {
	case '$', '=', '!':
		next += int(n) + 2
		if next > len(buf) {
			return 0, 0, nil
		}
		return next, 0, nil
	case '%':
		return next, 2 * int(n), nil
	case '|': // Attributes come before the value that they describe.
		return next, 2*int(n) + 1, nil
	}
	return next, int(n), nil
}

// Cut splits the first value from those that follow it.
func (r Raw) Cut() (first, rest Raw) {
	var s Scanner
	n, _ := s.Scan(r)
	if n == 0 {
		return nil, nil
	}
	return r[:n:n], r[n:]
}

// Kind returns the type byte, or 0 if r is empty.
func (r Raw) Kind() byte {
	if len(r) == 0 {
		return 0
	}
	return r[0]
}

// IsError reports whether r is an error reply.
func (r Raw) IsError() bool { return len(r) > 0 && (r[0] == '-' || r[0] == '!') }

// IsErrorWith reports whether r is an error whose text starts with prefix.
func (r Raw) IsErrorWith(prefix string) bool {
	return len(r) > len(prefix) && r[0] == '-' && string(r[1:1+len(prefix)]) == prefix
}

// Err returns an error reply as an error, and nil for any other.
func (r Raw) Err() error {
	if !r.IsError() {
		return nil
	}
	return errors.New(string(r.Bytes()))
}

// IsNull reports whether r is any of the three nulls.
func (r Raw) IsNull() bool {
	return len(r) > 1 && (r[0] == '_' || r[1] == '-' && (r[0] == '$' || r[0] == '*'))
}

// Bytes returns the content of a scalar, and nil for a null or an aggregate.
func (r Raw) Bytes() []byte {
	line, rest, _ := bytes.Cut(r, []byte("\r\n"))
	if len(line) == 0 {
		return nil
	}
	switch line[0] {
	case '+', '-', ':', ',', '#', '(':
		return line[1:]
	case '$', '!', '=':
		n, ok := ParseInt(line[1:])
		if !ok || n < 0 || n > int64(len(rest)) {
			return nil
		}
		if line[0] == '=' { // A verbatim string starts with its format, as in "txt:".
			return rest[min(4, n):n]
		}
		return rest[:n]
	}
	return nil
}

// Int returns the value of an integer, or of a string that holds one.
func (r Raw) Int() (int64, bool) { return ParseInt(r.Bytes()) }

// Body returns the number of values in an aggregate, a map's keys among them,
// and the bytes from the first of them on.
func (r Raw) Body() (n int, values Raw) {
	next, n, _ := step(r, 0)
	if n == 0 {
		return 0, nil
	}
	return n, r[next:]
}

// Values iterates over an aggregate. A map gives keys and values in turn.
func (r Raw) Values() iter.Seq[Raw] {
	return func(yield func(Raw) bool) {
		n, rest := r.Body()
		for range n {
			var v Raw
			v, rest = rest.Cut()
			if v == nil || !yield(v) {
				return
			}
		}
	}
}

// At returns the i-th value of an aggregate, or nil.
func (r Raw) At(i int) Raw {
	for v := range r.Values() {
		if i == 0 {
			return v
		}
		i--
	}
	return nil
}

// Field returns a value from a map, or from the flat array that RESP2 has in
// its place, or nil.
func (r Raw) Field(name string) Raw {
	n, rest := r.Body()
	for ; n >= 2 && rest != nil; n -= 2 {
		var k, v Raw
		k, rest = rest.Cut()
		v, rest = rest.Cut()
		if string(k.Bytes()) == name {
			return v
		}
	}
	return nil
}
