package resp

import (
	"fmt"
	"strconv"
)

// Replies that are the same in both protocols.
const (
	OK     = "+OK\r\n"
	Queued = "+QUEUED\r\n"
)

// AppendHeader appends a type byte and a number: an integer, or the start of an
// aggregate or of a string.
func AppendHeader(dst []byte, kind byte, n int64) []byte {
	return append(strconv.AppendInt(append(dst, kind), n, 10), '\r', '\n')
}

// AppendInt appends an integer reply.
func AppendInt(dst []byte, n int64) []byte { return AppendHeader(dst, ':', n) }

// AppendArray appends the start of an array of n values.
func AppendArray(dst []byte, n int) []byte { return AppendHeader(dst, '*', int64(n)) }

// AppendMap appends the start of a map of n pairs.
func AppendMap(dst []byte, protocol, n int) []byte {
	if protocol == 3 {
		return AppendHeader(dst, '%', int64(n))
	}
	return AppendArray(dst, 2*n)
}

// AppendBulk appends a binary-safe string.
func AppendBulk[T ~string | ~[]byte](dst []byte, s T) []byte {
	return append(append(AppendHeader(dst, '$', int64(len(s))), s...), '\r', '\n')
}

// AppendText appends prose, such as INFO returns.
func AppendText(dst []byte, protocol int, text string) []byte {
	if protocol == 3 {
		return append(AppendHeader(dst, '=', int64(len(text)+4)), "txt:"+text+"\r\n"...)
	}
	return AppendBulk(dst, text)
}

// AppendCommand appends a request.
func AppendCommand[T ~string | ~[]byte](dst []byte, args ...T) []byte {
	dst = AppendArray(dst, len(args))
	for _, a := range args {
		dst = AppendBulk(dst, a)
	}
	return dst
}

// Command returns a request.
func Command(args ...string) []byte { return AppendCommand(nil, args...) }

// Null returns a null. RESP2 has one in place of a string, '$', and one in place
// of an array, '*'.
func Null(protocol int, kind byte) Raw {
	if protocol == 3 {
		return Raw("_\r\n")
	}
	return AppendHeader(nil, kind, -1)
}

// Errorf returns an error reply. The text starts with its code, such as ERR.
// Line breaks become spaces, so that a client's bytes cannot forge a reply.
func Errorf(format string, args ...any) Raw {
	r := fmt.Appendf([]byte{'-'}, format, args...)
	for i, c := range r {
		if c == '\r' || c == '\n' {
			r[i] = ' '
		}
	}
	return append(r, '\r', '\n')
}
