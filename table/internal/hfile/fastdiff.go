package hfile

import (
	"encoding/binary"
	"errors"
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

// input is the bytes left to decode. After any read past its end, bad is set.
type input struct {
	b   []byte
	bad bool
}

func (in *input) take(n int) []byte {
	if n < 0 || n > len(in.b) {
		in.bad = true
		return nil
	}
	taken := in.b[:n:n]
	in.b = in.b[n:]
	return taken
}

func (in *input) length() int {
	n, width := binary.Uvarint(in.b)
	if width <= 0 || n > maxBlock {
		in.bad = true
		return 0
	}
	in.b = in.b[width:]
	return int(n)
}

func (d *diffDecoder) next(c *Cell, b []byte, l layout) (rest []byte, err error) {
	flags, in := b[0], input{b: b[1:]}
	keyLen, valueLen := len(d.key), len(d.value)
	if flags&sameKeyLength == 0 {
		keyLen = in.length()
	}
	if flags&sameValueLength == 0 {
		valueLen = in.length()
	}
	shared := in.length()
	// A key has no bytes but those of the key before and those left in the block.
	if keyLen < keyOverhead || keyLen > len(d.key)+len(d.family)+len(in.b) ||
		shared > len(d.key) || d.key == nil && flags != 0 {
		return nil, errBadCell
	}
	if cap(d.arena)-len(d.arena) < keyLen {
		d.arena = make([]byte, 0, max(keyLen, 8<<10))
	}
	key := d.arena[len(d.arena) : len(d.arena) : len(d.arena)+keyLen]
	d.arena = d.arena[:len(d.arena)+keyLen]
	if d.key == nil {
		key = append(key, in.take(keyLen)...)
	} else {
		key = d.appendKey(key, &in, flags, shared, keyLen)
	}
	if in.bad || len(key) != keyLen || c.parseKey(key) != nil {
		return nil, errBadCell
	}
	d.key, d.family = key, key[2+len(c.Row):][:1+len(c.Family)]

	if flags&sameValue == 0 {
		d.value = in.take(valueLen)
	}
	c.Value, c.Tags = d.value, nil
	if l.tags {
		n := in.length()
		if n > 0 && l.packedTags {
			return nil, errors.New("cell tags compressed by COMPRESS_TAGS are not supported")
		}
		c.Tags = in.take(n)
	}
	if in.bad || len(c.Value) != valueLen {
		return nil, errBadCell
	}
	return cutSequence(c, in.b, l)
}

// appendKey rebuilds a key after a block's first. It leaves out the family, which never changes.
func (d *diffDecoder) appendKey(key []byte, in *input, flags byte, shared, keyLen int) []byte {
	key = append(key, d.key[:shared]...)
	key = append(key, in.take(max(2-len(key), 0))...)
	if in.bad {
		return nil
	}
	if rowEnd := 2 + int(binary.BigEndian.Uint16(key)); shared <= rowEnd {
		key = append(append(key, in.take(rowEnd-len(key))...), d.family...)
	}
	key = append(key, in.take(keyLen-keyTail-len(key))...)

	tail, same := d.key[len(d.key)-keyTail:], int(flags&sharedTimestampBytes)
	key = append(append(key, tail[:same]...), in.take(8-same)...)
	if flags&sameType != 0 {
		return append(key, tail[8])
	}
	return append(key, in.take(1)...)
}
