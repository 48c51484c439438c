package resp

import (
	"math/bits"
	"sync"
	"unsafe"
)

// pools hold the first bytes of buffers that are not in use, by size. A pointer, unlike
// a slice, goes into a pool without an allocation.
var pools [4 * bits.UintSize]sync.Pool

// classOf returns the least size that is pooled and holds n bytes. There are four to each doubling.
func classOf(n int) (class, size int) {
	last := max(n, minBuffer) - 1
	shift := bits.Len(uint(last)) - 3
	quarters := last >> shift
	return 4*shift + quarters - 4, (quarters + 1) << shift
}

// Obtain returns an empty buffer with room for n bytes.
func Obtain(n int) []byte {
	class, size := classOf(n)
	if first, ok := pools[class].Get().(*byte); ok {
		return unsafe.Slice(first, size)[:0]
	}
	return make([]byte, 0, size)
}

// Release offers a buffer to Obtain. Nothing may refer to its bytes afterwards.
func Release(b []byte) {
	if class, size := classOf(cap(b)); size == cap(b) {
		pools[class].Put(unsafe.SliceData(b))
	}
}

// Copy is append(dst[:0], src...), but makes no garbage of long replies.
func Copy(dst, src []byte) []byte {
	if len(src) > cap(dst) && len(src) >= minBuffer {
		dst = Obtain(len(src))
	}
	return append(dst[:0], src...)
}
