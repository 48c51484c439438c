// Package resp reads and writes the Redis protocol, versions 2 and 3.
//
// Nothing here copies or does I/O: requests and replies are found in place, in
// the caller's buffer, and may arrive in any number of pieces at linear cost.
package resp

import (
	"bytes"
	"math"
)

// The limits that Redis puts on requests.
const (
	MaxBulk = 512 << 20 // one argument
	maxLine = 64 << 10  // an inline command, or a length

	guestMaxArgs = 10
	guestMaxBulk = 16 << 10
)

// A ProtocolError is input that cannot be parsed, in Redis's words. Nothing
// after it on the connection can be trusted.
type ProtocolError string

func (e ProtocolError) Error() string { return "Protocol error: " + string(e) }

// These are given only to a guest; see Parser.Guest.
const (
	ErrGuestArgs = ProtocolError("unauthenticated multibulk length")
	ErrGuestBulk = ProtocolError("unauthenticated bulk length")
)

const (
	errCount = ProtocolError("invalid multibulk length")
	errBulk  = ProtocolError("invalid bulk length")
	errCRLF  = ProtocolError("invalid CRLF in request")
)

// A Parser finds requests in a client's input.
type Parser struct {
	// Guest applies the tight limits of a client that has yet to sign in.
	Guest bool

	// Where an incomplete request stopped, and how many arguments it lacks.
	pos, left int
}

// Parse appends the arguments of the request at the start of buf to args and
// returns its length. A length of 0 means that it is incomplete: call again
// with the same bytes and more. An empty request has a length but no arguments.
//
// The arguments point into buf, unless the request is inline.
func (p *Parser) Parse(buf []byte, args [][]byte) (_ [][]byte, n int, err error) {
	if len(buf) == 0 {
		return args, 0, nil
	}
	if IsInline(buf) {
		return parseInline(buf, args)
	}
	if p.pos > 0 {
		// The buffer may have moved, so collect arguments only once all are here.
		_, n, err = p.bulks(buf, nil, p.pos, p.left, false)
		if n == 0 {
			return args, 0, err
		}
	}
	count, pos, err := length(buf, 0, errCount, "too big mbulk count string")
	switch {
	case pos == 0:
		return args, 0, err
	case count > math.MaxInt32:
		return args, 0, errCount
	case p.Guest && count > guestMaxArgs:
		return args, 0, ErrGuestArgs
	}
	return p.bulks(buf, args, pos, int(count), true)
}

// Forget drops what Parse remembers of an incomplete request, so that the next
// call may start at another one.
func (p *Parser) Forget() { p.pos = 0 }

// IsInline reports whether a request is a line of text, as typed into telnet.
func IsInline(request []byte) bool { return request[0] != '*' }

func (p *Parser) bulks(buf []byte, args [][]byte, pos, left int, collect bool) ([][]byte, int, error) {
	given := len(args)
	p.pos = 0
	for ; left > 0; left-- {
		size, start, err := length(buf, pos, errBulk, "too big bulk count string")
		switch {
		case (start > 0 || err == errBulk) && buf[pos] != '$': //nolint:errorlint // Never wrapped.
			err = ProtocolError("expected '$', got '" + string(buf[pos:pos+1]) + "'")
		case size < 0 || size > MaxBulk:
			err = errBulk
		case p.Guest && size > guestMaxBulk:
			err = ErrGuestBulk
		}
		if err != nil {
			return args[:given], 0, err
		}
		end := start + int(size)
		if start == 0 || end+2 > len(buf) {
			p.pos, p.left = pos, left
			return args[:given], 0, nil
		}
		// Redis skips these two bytes unread, but Valkey would drop a shared link.
		if buf[end] != '\r' || buf[end+1] != '\n' {
			return args[:given], 0, errCRLF
		}
		if collect {
			args = append(args, buf[start:end:end])
		}
		pos = end + 2
	}
	return args, pos, nil
}

// length reads the number on the line at buf[pos], after its type byte. next is
// the start of the following line, or 0 if this one is incomplete or invalid.
func length(buf []byte, pos int, invalid, tooLong ProtocolError) (n int64, next int, err error) {
	// Nearly all lengths have one or two digits.
	if b := buf[pos:]; len(b) >= 5 && b[0] != '\r' && b[1]-'1' < 9 {
		if b[2] == '\r' && b[3] == '\n' {
			return int64(b[1] - '0'), pos + 4, nil
		}
		if b[2]-'0' < 10 && b[3] == '\r' && b[4] == '\n' {
			return int64(b[1]-'0')*10 + int64(b[2]-'0'), pos + 5, nil
		}
	}
	line := buf[pos:min(len(buf), pos+maxLine+1)]
	cr := bytes.IndexByte(line, '\r')
	switch {
	case cr < 0 && len(line) > maxLine:
		return 0, 0, tooLong
	case cr < 0 || pos+cr+1 == len(buf):
		return 0, 0, nil
	case cr == 0 || buf[pos+cr+1] != '\n':
		return 0, 0, invalid
	}
	n, ok := ParseInt(line[1:cr])
	if !ok {
		return 0, 0, invalid
	}
	return n, pos + cr + 2, nil
}

// ParseInt reads an integer as strictly as Redis does: no plus sign, no leading
// zero, no "-0".
func ParseInt(b []byte) (int64, bool) {
	if len(b) == 1 && b[0] == '0' {
		return 0, true
	}
	negative := len(b) > 0 && b[0] == '-'
	if negative {
		b = b[1:]
	}
	if len(b) == 0 || len(b) > 19 || b[0] == '0' {
		return 0, false
	}
	var n uint64
	for _, c := range b {
		if c-'0' > 9 {
			return 0, false
		}
		n = n*10 + uint64(c-'0')
	}
	switch {
	case negative && n <= 1<<63:
		return int64(-n), true
	case n <= math.MaxInt64:
		return int64(n), true
	}
	return 0, false
}

// Is reports whether arg is the given lower-case word, in any case.
func Is(arg []byte, word string) bool {
	if len(arg) != len(word) {
		return false
	}
	for i, c := range arg {
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		if c != word[i] {
			return false
		}
	}
	return true
}
