package hfile

import (
	"encoding/binary"
	"errors"

	"github.com/heatsink/heatsink/internal/fields"
)

// The flags that start each FAST_DIFF cell say what it shares with the one before.
const (
	sharedTimestampBytes = 0x07
	sameKeyLength        = 0x08
	sameValueLength      = 0x10
	sameType             = 0x20
	sameValue            = 0x40
)

// diffDecoder rebuilds the cells of one FAST_DIFF block.
type diffDecoder struct {
	key, family, value []byte // of the cell before; key is nil at the first
	arena              []byte // where keys are rebuilt
}

func length(in *fields.Reader) int {
	n, width := binary.Uvarint(in.Rest)
	if width <= 0 || n > maxBlock {
		in.Short = true
		return 0
	}
	in.Rest = in.Rest[width:]
	return int(n)
}

func (d *diffDecoder) next(c *Cell, b []byte, l layout) (rest []byte, err error) {
	flags, in := b[0], fields.Reader{Rest: b[1:]}
	keyLen, valueLen := len(d.key), len(d.value)
	if flags&sameKeyLength == 0 {
		keyLen = length(&in)
	}
	if flags&sameValueLength == 0 {
		valueLen = length(&in)
	}
	shared := length(&in)
	// A key has no bytes but those of the key before and those left in the block.
	if keyLen < keyOverhead || keyLen > len(d.key)+len(d.family)+len(in.Rest) ||
		shared > len(d.key) || d.key == nil && flags != 0 {
		return nil, errBadCell
	}
	if cap(d.arena)-len(d.arena) < keyLen {
		d.arena = make([]byte, 0, max(keyLen, 8<<10))
	}
	key := d.arena[len(d.arena) : len(d.arena) : len(d.arena)+keyLen]
	d.arena = d.arena[:len(d.arena)+keyLen]
	if d.key == nil {
		key = append(key, in.Take(keyLen)...)
	} else {
		key = d.appendKey(key, &in, flags, shared, keyLen)
	}
	if in.Short || len(key) != keyLen || c.parseKey(key) != nil {
		return nil, errBadCell
	}
	d.key, d.family = key, key[2+len(c.Row):][:1+len(c.Family)]

	if flags&sameValue == 0 {
		d.value = in.Take(valueLen)
	}
	c.Value, c.Tags = d.value, nil
	if l.tags {
		n := length(&in)
		if n > 0 && l.packedTags {
			return nil, errors.New("cell tags compressed by COMPRESS_TAGS are not supported")
		}
		c.Tags = in.Take(n)
	}
	if len(c.Value) != valueLen {
		return nil, errBadCell
	}
	return endCell(c, &in, l)
}

// appendKey rebuilds a key after a block's first. It leaves out the family, which never changes.
func (d *diffDecoder) appendKey(key []byte, in *fields.Reader, flags byte, shared, keyLen int) []byte {
	key = append(key, d.key[:shared]...)
	key = append(key, in.Take(max(2-len(key), 0))...)
	if in.Short {
		return nil
	}
	if rowEnd := 2 + int(binary.BigEndian.Uint16(key)); shared <= rowEnd {
		key = append(append(key, in.Take(rowEnd-len(key))...), d.family...)
	}
	key = append(key, in.Take(keyLen-keyTail-len(key))...)

	tail, same := d.key[len(d.key)-keyTail:], int(flags&sharedTimestampBytes)
	key = append(append(key, tail[:same]...), in.Take(8-same)...)
	if flags&sameType != 0 {
		return append(key, tail[8])
	}
	return append(key, in.Take(1)...)
}
