package resp

import "io"

// A Buffer holds input that has been read but not used up. It grows to hold the
// longest message and with the rate of input, and shrinks again, so that an idle
// connection costs little. The zero value is ready.
type Buffer struct {
	buf        []byte
	start, end int
	filled     bool // The last read left no room, so more was probably waiting.
}

const (
	minBuffer  = 2 << 10
	busyBuffer = 64 << 10 // The most that is kept when no message needs more.
)

// Bytes returns the unused input. It stays valid until the next Fill.
func (b *Buffer) Bytes() []byte { return b.buf[b.start:b.end] }

// Use drops the first n bytes.
func (b *Buffer) Use(n int) { b.start += n }

// Fill reads once from r.
func (b *Buffer) Fill(r io.Reader) error {
	held, size := b.end-b.start, max(len(b.buf), minBuffer)
	switch {
	case held == size, b.filled && size < busyBuffer:
		size *= 2
	case size > busyBuffer && held <= busyBuffer/2:
		size = busyBuffer
	}
	if size != len(b.buf) {
		grown := make([]byte, size)
		copy(grown, b.Bytes())
		b.buf = grown
	} else if b.start > 0 {
		copy(b.buf, b.Bytes())
	}
	n, err := r.Read(b.buf[held:])
	b.start, b.end, b.filled = 0, held+n, held+n == size
	if n > 0 {
		return nil // The next read repeats the error.
	}
	return err
}
