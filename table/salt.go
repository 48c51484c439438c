package table

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/cespare/xxhash/v2"
)

const maxBuckets = 256

// The kinds of salt, as they are stored. No salt at all is the empty kind.
const (
	kindHash    = "hash"
	kindMod     = "mod"
	kindRandom  = "random"
	kindPhoenix = "phoenix"
	kindFunc    = "func"
)

// Salt spreads a table's keys over 1 to 256 buckets. The zero Salt is [None].
// A salt with bad parameters is refused when a table is created or opened with it.
type Salt struct {
	kind      string
	buckets   int
	hasPrefix bool
	prefix    int // how many leading bytes of the key choose the bucket
	name      string
	fn        func(key []byte) int
}

// None stores keys as they are. Use it for keys that spread by themselves.
func None() Salt { return Salt{} }

// Hash picks the bucket by a hash of the whole key. It suits most tables.
func Hash(buckets int) Salt { return Salt{kind: kindHash, buckets: buckets} }

// HashPrefix hashes only a key's first length bytes. Rows that share them, such
// as one user's, share a bucket, and a scan of that prefix reads no other.
func HashPrefix(buckets, length int) Salt {
	return Salt{kind: kindHash, buckets: buckets, hasPrefix: true, prefix: length}
}

// Mod picks the bucket by the key's ID modulo buckets. The ID of printable ASCII
// text that ends in digits is that decimal number; any other key is read as an
// unsigned big-endian integer.
func Mod(buckets int) Salt { return Salt{kind: kindMod, buckets: buckets} }

// Random deals rows out over the buckets whatever their keys. It is for keys
// written once, such as timestamps: Get and Delete visit every bucket, Increment
// and PutIf are refused, and of two values put in one cell either may be read.
func Random(buckets int) Salt { return Salt{kind: kindRandom, buckets: buckets} }

// Func picks the bucket with bucket, which must always give a key the same
// number from 0 to buckets-1. The name is stored with the table in its place:
// change the name if the function changes. A program without the function can
// still read the table.
func Func(name string, buckets int, bucket func(key []byte) int) Salt {
	return Salt{kind: kindFunc, buckets: buckets, name: name, fn: bucket}
}

// ParseSalt reads what [Salt.String] writes: none, hash:16, hash:16:prefix=8,
// mod:16, random:16 or func:16:NAME. It also takes phoenix:16, the hash of Apache
// Phoenix and HBaseWD, for adopting their tables.
func ParseSalt(text string) (Salt, error) {
	if text == "none" {
		return None(), nil
	}
	kind, rest, _ := strings.Cut(text, ":")
	buckets, option, hasOption := strings.Cut(rest, ":")
	s := Salt{kind: kind}
	var err error
	s.buckets, err = strconv.Atoi(buckets)
	ok := err == nil
	switch length, isPrefix := strings.CutPrefix(option, "prefix="); {
	case kind == kindFunc:
		s.name = option
	case kind == kindHash && isPrefix:
		s.hasPrefix = true
		s.prefix, err = strconv.Atoi(length)
		ok = ok && err == nil
	case hasOption, kind != kindHash && kind != kindMod && kind != kindRandom && kind != kindPhoenix:
		ok = false
	}
	if !ok {
		const forms = "hash:N, hash:N:prefix=BYTES, mod:N, random:N, phoenix:N or none"
		return Salt{}, fmt.Errorf("salt %.64q is not one of %s", text, forms)
	}
	return s, s.check()
}

// String returns the salt as it is stored with a table.
func (s Salt) String() string {
	switch {
	case s.kind == "":
		return "none"
	case s.kind == kindFunc:
		return fmt.Sprintf("func:%d:%s", s.buckets, s.name)
	case s.hasPrefix:
		return fmt.Sprintf("%s:%d:prefix=%d", s.kind, s.buckets, s.prefix)
	}
	return fmt.Sprintf("%s:%d", s.kind, s.buckets)
}

// Buckets returns the number of buckets, which is 1 for [None].
func (s Salt) Buckets() int { return max(s.buckets, 1) }

var funcName = regexp.MustCompile(`^[\w.-]{1,64}$`)

func (s Salt) check() error {
	var errs []error
	if s.kind != "" && (s.buckets < 1 || s.buckets > maxBuckets) {
		errs = append(errs, fmt.Errorf("a salt has 1 to %d buckets, not %d", maxBuckets, s.buckets))
	}
	if s.hasPrefix && (s.prefix < 1 || s.prefix > maxKey) {
		errs = append(errs, fmt.Errorf("a salt's prefix has 1 to %d bytes, not %d", maxKey, s.prefix))
	}
	if s.kind == kindFunc && !funcName.MatchString(s.name) {
		errs = append(errs,
			fmt.Errorf("a salt function's name has 1 to 64 letters, digits, '_', '.' or '-', not %.64q", s.name))
	}
	return errors.Join(errs...)
}

// locates reports whether a key tells which bucket it is in.
func (s Salt) locates() bool { return s.kind != kindRandom && (s.kind != kindFunc || s.fn != nil) }

// width is the number of bytes stored before each key.
func (s Salt) width() int { return min(s.buckets, 1) }

// appendKey appends the stored form of a key in a bucket.
func (s Salt) appendKey(dst []byte, bucket int, key []byte) []byte {
	if s.kind != "" {
		dst = append(dst, byte(bucket))
	}
	return append(dst, key...)
}

// Bucket returns the bucket for a key. For [Random] that is where a bulk load
// puts it: by hash, so that a second run replaces the rows of the first.
func (s Salt) Bucket(key []byte) (int, error) {
	if s.kind != "" && (s.buckets < 1 || s.prefix < 0) {
		return 0, s.check()
	}
	switch s.kind {
	case "":
		return 0, nil
	case kindMod:
		return modulo(key, s.buckets), nil
	case kindPhoenix:
		return phoenix(key, s.buckets), nil
	case kindFunc:
		if s.fn == nil {
			return 0, fmt.Errorf("salt %s is a Go function, and only a program that has it can write", s)
		}
		b := s.fn(key)
		if b < 0 || b >= s.buckets {
			return 0, fmt.Errorf("salt %s gave bucket %d for key %.64q; it must give 0 to %d", s, b, key, s.buckets-1)
		}
		return b, nil
	}
	if s.hasPrefix {
		key = key[:min(len(key), s.prefix)]
	}
	return int(xxhash.Sum64(key) % uint64(s.buckets)), nil
}

func modulo(key []byte, n int) int {
	digits := len(key) // where the trailing digits start
	for digits > 0 && '0' <= key[digits-1] && key[digits-1] <= '9' {
		digits--
	}
	text := digits < len(key)
	for i := 0; i < digits && text; i++ {
		text = ' ' <= key[i] && key[i] <= '~'
	}
	base, zero := uint32(256), byte(0)
	if text {
		key, base, zero = key[digits:], 10, '0'
	}
	var rem uint32
	for _, b := range key {
		rem = (rem*base + uint32(b-zero)) % uint32(n)
	}
	return int(rem)
}

// phoenix is Java's array hash. It spreads badly when n is a multiple of 31.
func phoenix(key []byte, n int) int {
	h := int32(1)
	for _, b := range key {
		h = 31*h + int32(int8(b))
	}
	rem := int(h % int32(n))
	return max(rem, -rem)
}
