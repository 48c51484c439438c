package resp

import (
	"cmp"
	"io"
)

// A Buffer holds input that has been read but not used up. It grows to hold the
// longest message and with the rate of input, and shrinks again, so that an idle
// connection costs little. The zero value is ready.
type Buffer struct {
	buf        []byte
	start, end int
	rested     int  // the size that it had before Rest
	filled     bool // The last read left no room, so more was probably waiting.
}

const (
	minBuffer  = 2 << 10
	busyBuffer = 64 << 10 // The most that is kept when no message needs more.
	// maxRead keeps one read from holding its core for long.
	maxRead = 512 << 10
)

// Bytes returns the unused input. It stays valid until the next Fill.
func (b *Buffer) Bytes() []byte { return b.buf[b.start:b.end] }

// Use drops the first n bytes.
func (b *Buffer) Use(n int) { b.start += n }

// Take drops the first n bytes and returns them. If they fill most of a grown buffer,
// the caller gets that to keep, which saves a copy. Otherwise they are only lent.
func (b *Buffer) Take(n int) (message []byte, given bool) {
	if n <= busyBuffer || b.start > 0 || n < len(b.buf)/2 {
		b.Use(n)
		return b.buf[b.start-n : b.start], false
	}
	message, b.start = b.buf[:n], n
	b.moveTo(Obtain(max(b.end-n, busyBuffer)))
	return message, true
}

// Fill reads once from r.
func (b *Buffer) Fill(r io.Reader) error { return b.FillTo(r, 0) }

// FillTo is Fill for a message that is known to have at least n bytes.
func (b *Buffer) FillTo(r io.Reader, n int) error {
	held, size := b.end-b.start, cmp.Or(len(b.buf), b.rested, minBuffer)
	switch {
	case n > size:
		size = max(n, 2*held)
	case held == size, b.filled && size < busyBuffer:
		size *= 2
	case size > busyBuffer && held <= busyBuffer/2 && n <= busyBuffer:
		size = busyBuffer
	}
	if old := b.buf; size != len(old) {
		b.moveTo(Obtain(size))
		Release(old)
	} else if b.start > 0 {
		b.moveTo(old)
	}
	got, err := r.Read(b.buf[held:min(len(b.buf), held+maxRead)])
	b.end += got
	b.filled = b.end == len(b.buf)
	if got > 0 {
		return nil // The next read repeats the error.
	}
	return err
}

// moveTo puts the unused input at the start of buf.
func (b *Buffer) moveTo(buf []byte) {
	buf = buf[:cap(buf)]
	b.buf, b.start, b.end = buf, 0, copy(buf, b.Bytes())
}

// Rest lets another use the memory of an empty buffer until the next Fill.
func (b *Buffer) Rest() {
	if b.start == b.end && b.buf != nil {
		Release(b.buf)
		*b = Buffer{rested: min(len(b.buf), busyBuffer), filled: b.filled}
	}
}

// Release empties the buffer, and lets another use its memory.
func (b *Buffer) Release() {
	Release(b.buf)
	*b = Buffer{}
}
