package extsort

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// chunk is records in memory. A record is a key and a value, each behind its length.
type chunk struct {
	data    []byte
	entries []entry
	scratch []entry
}

// entry stands for a record while sorting, so that most steps never touch the record.
type entry struct {
	digits     uint64 // eight bytes of the key, at the depth being sorted
	start, end uint32 // the record's place in data, and so its order of arrival
}

// entryCost counts an entry and its place in scratch.
const entryCost = 32

func (c *chunk) size() int { return len(c.data) + entryCost*len(c.entries) }

func (c *chunk) add(key, value []byte) {
	start := len(c.data)
	c.data = appendRecord(c.data, key, value)
	c.entries = append(c.entries, entry{start: uint32(start), end: uint32(len(c.data))})
}

func appendRecord(dst, key, value []byte) []byte {
	dst = append(binary.AppendUvarint(dst, uint64(len(key))), key...)
	return append(binary.AppendUvarint(dst, uint64(len(value))), value...)
}

func (c *chunk) key(e entry) []byte {
	key, _, _ := engine.CutField(c.data[e.start:e.end])
	return key
}

// sort orders the entries by key, and equal keys by arrival.
func (c *chunk) sort() {
	c.scratch = slices.Grow(c.scratch[:0], len(c.entries))
	c.sortFrom(c.entries, 0)
}

// sortFrom sorts entries whose keys agree in their first depth bytes, if padded with zeros.
func (c *chunk) sortFrom(entries []entry, depth int) {
	longer := false
	for i, e := range entries {
		var digits [8]byte
		if key := c.key(e); len(key) > depth {
			copy(digits[:], key[depth:])
			longer = true
		}
		entries[i].digits = binary.BigEndian.Uint64(digits[:])
	}
	if len(entries) < 128 || !longer {
		slices.SortFunc(entries, c.compare)
		return
	}
	radixSort(entries, c.scratch[:len(entries)])
	for len(entries) > 0 {
		n := 1
		for n < len(entries) && entries[n].digits == entries[0].digits {
			n++
		}
		if n > 1 {
			c.sortFrom(entries[:n], depth+8)
		}
		entries = entries[n:]
	}
}

func (c *chunk) compare(a, b entry) int {
	if a.digits != b.digits {
		return cmp.Compare(a.digits, b.digits)
	}
	return cmp.Or(bytes.Compare(c.key(a), c.key(b)), cmp.Compare(a.start, b.start))
}

// radixSort orders entries by their digits, skipping the bytes in which all agree.
func radixSort(entries, scratch []entry) {
	var varying uint64
	for _, e := range entries {
		varying |= e.digits ^ entries[0].digits
	}
	from, to := entries, scratch
	for shift := 0; shift < 64; shift += 8 {
		if byte(varying>>shift) == 0 {
			continue
		}
		var next [256]int
		for _, e := range from {
			next[byte(e.digits>>shift)]++
		}
		sum := 0
		for digit, n := range next {
			next[digit], sum = sum, sum+n
		}
		for _, e := range from {
			digit := byte(e.digits >> shift)
			to[next[digit]] = e
			next[digit]++
		}
		from, to = to, from
	}
	if &from[0] != &entries[0] {
		copy(entries, from)
	}
}
