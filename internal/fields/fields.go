// Package fields takes binary records apart, with one check for all their bounds.
package fields

// Reader takes fields off the front of Rest. Past the end it gives zeros, and sets Short.
type Reader struct {
	Rest  []byte
	Short bool
}

// Take returns the next n bytes, without copying them.
func (r *Reader) Take(n int) []byte {
	if n < 0 || n > len(r.Rest) {
		r.Rest, r.Short = nil, true
		return nil
	}
	field := r.Rest[:n:n]
	r.Rest = r.Rest[n:]
	return field
}

// Int reads a big-endian integer of size bytes. Only one of eight can be negative.
func (r *Reader) Int(size int) (n int64) {
	for _, digit := range r.Take(size) {
		n = n<<8 | int64(digit)
	}
	return n
}

// Sized returns the bytes that follow their length, an integer of size bytes.
func (r *Reader) Sized(size int) []byte { return r.Take(int(r.Int(size))) }
