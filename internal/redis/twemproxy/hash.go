package twemproxy

import (
	"crypto/md5"
	"encoding/binary"
	"hash/crc32"
	"maps"
	"math/bits"
	"slices"
)

// Hashes lists the values of a pool's hash.
func Hashes() []string { return slices.Sorted(maps.Keys(hashes[int8]())) }

// A char is C's. Several hashes widen one to 32 bits, so its sign decides where a byte over 127 leads.
// That is also why hash/fnv will not do.
type char interface{ int8 | uint8 }

// The 64-bit FNV hashes are cut to their low halves, which depend on no higher bit.
const (
	fnv32Basis, fnv32Prime = 0x811c9dc5, 0x01000193
	fnv64Basis, fnv64Prime = 0x84222325, 0x000001b3
)

func hashes[C char]() map[string]func([]byte) uint32 {
	return map[string]func([]byte) uint32{
		"crc16":         crc16,
		"crc32":         func(key []byte) uint32 { return crc32.ChecksumIEEE(key) >> 16 & 0x7fff },
		"crc32a":        crc32.ChecksumIEEE,
		"fnv1_32":       func(key []byte) uint32 { return fnv1[C](key, fnv32Basis, fnv32Prime) },
		"fnv1_64":       func(key []byte) uint32 { return fnv1[C](key, fnv64Basis, fnv64Prime) },
		"fnv1a_32":      func(key []byte) uint32 { return fnv1a[C](key, fnv32Basis, fnv32Prime) },
		"fnv1a_64":      func(key []byte) uint32 { return fnv1a[C](key, fnv64Basis, fnv64Prime) },
		"hsieh":         hsieh[C],
		"jenkins":       lookup3,
		"md5":           func(key []byte) uint32 { return md5Words(key)[0] },
		"murmur":        murmur2,
		"one_at_a_time": oneAtATime[C],
	}
}

func md5Words(data []byte) (words [4]uint32) {
	sum := md5.Sum(data)
	for i := range words {
		words[i] = binary.LittleEndian.Uint32(sum[4*i:])
	}
	return words
}

// word reads up to four bytes as a little-endian number.
func word(b []byte) uint32 {
	var padded [4]byte
	copy(padded[:], b)
	return binary.LittleEndian.Uint32(padded[:])
}

func fnv1[C char](key []byte, h, prime uint32) uint32 {
	for _, b := range key {
		h = h*prime ^ uint32(C(b))
	}
	return h
}

func fnv1a[C char](key []byte, h, prime uint32) uint32 {
	for _, b := range key {
		h = (h ^ uint32(C(b))) * prime
	}
	return h
}

// crc16 is CRC-16/XMODEM in a 32-bit register, whose high half keeps what was shifted out.
func crc16(key []byte) (h uint32) {
	for _, b := range key {
		x := uint16(byte(h>>8) ^ b)
		x ^= x >> 4
		h = h<<8 ^ uint32(x<<12^x<<5^x)
	}
	return h
}

// oneAtATime is Bob Jenkins's hash of that name.
func oneAtATime[C char](key []byte) (h uint32) {
	for _, b := range key {
		h += uint32(C(b))
		h += h << 10
		h ^= h >> 6
	}
	h += h << 3
	h ^= h >> 11
	return h + h<<15
}

// hsieh is Paul Hsieh's SuperFastHash, started from 0 and not from the length.
func hsieh[C char](key []byte) (h uint32) {
	for ; len(key) >= 4; key = key[4:] {
		h += word(key[:2])
		h ^= h<<16 ^ word(key[2:4])<<11
		h += h >> 11
	}
	h += word(key[:min(len(key), 2)])
	switch len(key) {
	case 3:
		h ^= h<<16 ^ uint32(C(key[2]))<<18
		h += h >> 11
	case 2:
		h ^= h << 11
		h += h >> 17
	case 1:
		h ^= h << 10
		h += h >> 1
	}
	for _, shift := range [...]struct{ left, right int }{{3, 5}, {4, 17}, {25, 6}} {
		h ^= h << shift.left
		h += h >> shift.right
	}
	return h
}

// murmur2 is Austin Appleby's MurmurHash2, with a seed that depends on the length.
func murmur2(key []byte) uint32 {
	const m = 0x5bd1e995
	n := uint32(len(key))
	h := 0xdeadbeef*n ^ n
	for ; len(key) >= 4; key = key[4:] {
		k := word(key) * m
		h = h*m ^ (k^k>>24)*m
	}
	if len(key) > 0 {
		h = (h ^ word(key)) * m
	}
	h = (h ^ h>>13) * m
	return h ^ h>>15
}

// lookup3 is Bob Jenkins's hashlittle with the seed 13, for a key that is not empty. Each step
// of its two mixers does the same to the three words, which then change places.
func lookup3(key []byte) uint32 {
	start := 0xdeadbeef + uint32(len(key)) + 13
	a, b, c := start, start, start
	for {
		var block [12]byte
		key = key[copy(block[:], key):]
		a, b, c = a+word(block[:]), b+word(block[4:]), c+word(block[8:])
		if len(key) == 0 {
			break
		}
		for _, turn := range [...]int{4, 6, 8, 16, 19, 4} {
			a, b, c = b, c+b, (a-c)^bits.RotateLeft32(c, turn)
		}
	}
	for _, turn := range [...]int{14, 11, 25, 16, 4, 14, 24} {
		a, b, c = b, (c^b)-bits.RotateLeft32(b, turn), a
	}
	return b
}
