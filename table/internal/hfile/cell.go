// Package hfile reads and writes HBase's HFile format, version 3.
//
// The reader trusts nothing in a file: damage is an error that wraps
// [ErrCorrupt], and a feature it lacks is an error that names the feature.
// Integers are big-endian unless said otherwise.
package hfile

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/heatsink/heatsink/internal/fields"
)

// ErrCorrupt is wrapped in every error about a damaged file.
var ErrCorrupt = errors.New("corrupt HFile")

func corrupt(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrCorrupt, fmt.Sprintf(format, args...))
}

var errBadCell = corrupt("a cell does not fit its block")

// Type says whether a cell is a value or a marker that deletes values.
type Type byte

// The types, with HBase's numbers.
const (
	Put                 Type = 4
	Delete              Type = 8  // one version of a column
	DeleteFamilyVersion Type = 10 // one version of every column
	DeleteColumn        Type = 12 // a column, up to a timestamp
	DeleteFamily        Type = 14 // every column, up to a timestamp
)

// Cell is one entry of a file.
type Cell struct {
	Row, Family, Qualifier []byte
	Timestamp              int64
	Type                   Type
	Value, Tags            []byte
	// Sequence orders the writes to one key. It is 0 once HBase has no more need of it.
	Sequence int64
}

// Compare orders cells by key as HBase does: the newest version first, and a
// marker before the value that it hides.
func Compare(a, b *Cell) int {
	if c := bytes.Compare(a.Row, b.Row); c != 0 {
		return c
	}
	if c := bytes.Compare(a.Family, b.Family); c != 0 {
		return c
	}
	if c := bytes.Compare(a.Qualifier, b.Qualifier); c != 0 {
		return c
	}
	return cmp.Or(cmp.Compare(b.Timestamp, a.Timestamp), cmp.Compare(b.Type, a.Type))
}

// A key is the row's length (2), the row, the family's length (1), the family,
// the qualifier, the timestamp (8) and the type (1).
const (
	keyTail     = 8 + 1
	keyOverhead = 2 + 1 + keyTail
)

func (c *Cell) keyLen() int { return keyOverhead + len(c.Row) + len(c.Family) + len(c.Qualifier) }

func (c *Cell) appendKey(dst []byte) []byte {
	dst = append(binary.BigEndian.AppendUint16(dst, uint16(len(c.Row))), c.Row...)
	dst = append(append(append(dst, byte(len(c.Family))), c.Family...), c.Qualifier...)
	return append(binary.BigEndian.AppendUint64(dst, uint64(c.Timestamp)), byte(c.Type))
}

// Append appends the cell in HBase's KeyValue form, which RPCs use too: the
// lengths of key and value, then both.
func (c *Cell) Append(dst []byte) []byte {
	dst = binary.BigEndian.AppendUint32(dst, uint32(c.keyLen()))
	dst = binary.BigEndian.AppendUint32(dst, uint32(len(c.Value)))
	return append(c.appendKey(dst), c.Value...)
}

// Parse reads what Append writes, pointing into b, and returns the rest of b.
func (c *Cell) Parse(b []byte) (rest []byte, err error) {
	if len(b) < 8 {
		return nil, errBadCell
	}
	keyEnd := 8 + uint64(binary.BigEndian.Uint32(b))
	end := keyEnd + uint64(binary.BigEndian.Uint32(b[4:]))
	if end > uint64(len(b)) {
		return nil, errBadCell
	}
	c.Value = b[keyEnd:end:end]
	return b[end:], c.parseKey(b[8:keyEnd])
}

func (c *Cell) parseKey(key []byte) error {
	if len(key) < keyOverhead {
		return errBadCell
	}
	tail := len(key) - keyTail
	rowEnd := 2 + int(binary.BigEndian.Uint16(key))
	if rowEnd >= tail {
		return errBadCell
	}
	familyEnd := rowEnd + 1 + int(key[rowEnd])
	if familyEnd > tail {
		return errBadCell
	}
	c.Row, c.Family, c.Qualifier = key[2:rowEnd], key[rowEnd+1:familyEnd], key[familyEnd:tail]
	c.Timestamp, c.Type = int64(binary.BigEndian.Uint64(key[tail:])), Type(key[tail+8])
	return nil
}

// KeyRow returns the row of an encoded key.
func KeyRow(key []byte) ([]byte, error) {
	var c Cell
	err := c.parseKey(key)
	return c.Row, err
}

// vlong reads Hadoop's variable-length integer, which is not protobuf's.
func vlong(in *fields.Reader) int64 {
	switch first := int(int8(in.Int(1))); {
	case first >= -112:
		return int64(first)
	case first >= -120:
		return in.Int(-112 - first)
	default:
		return ^in.Int(-120 - first)
	}
}

// appendVLong writes a length as vlong reads it.
func appendVLong(dst []byte, n int) []byte {
	if n <= 0x7f {
		return append(dst, byte(n))
	}
	digits := bytes.TrimLeft(binary.BigEndian.AppendUint64(nil, uint64(n)), "\x00")
	return append(append(dst, byte(0x90-len(digits))), digits...)
}
