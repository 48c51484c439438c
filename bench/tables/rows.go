package main

import (
	"encoding/binary"
	"encoding/hex"
	"iter"
	"math/rand/v2"
	"strconv"

	"github.com/heatsink/heatsink/table"
)

const (
	batchRows  = 1000
	valueBytes = 100
)

// randomKey appends 16 hexadecimal digits, which differ for each i.
func randomKey(dst []byte, i int) []byte {
	var id [8]byte
	x := uint64(i+1) * 0x9e3779b97f4a7c15
	binary.BigEndian.PutUint64(id[:], (x^x>>32)*0xd6e8feb86659fd93)
	return hex.AppendEncode(dst, id[:])
}

// sequentialKey appends a time in milliseconds.
func sequentialKey(dst []byte, i int) []byte {
	return strconv.AppendInt(dst, 1_800_000_000_000+int64(i), 10)
}

// generate makes rows of one cell of random bytes. Each is overwritten a batch later.
func generate(n int, key func(dst []byte, i int) []byte) iter.Seq2[table.Row, error] {
	return func(yield func(table.Row, error) bool) {
		random := rand.NewPCG(1, 2)
		ring := make([]table.Row, batchRows)
		for i := range ring {
			ring[i].Cells = []table.Cell{{Column: "v"}}
		}
		for i := range n {
			row := &ring[i%batchRows]
			value := row.Cells[0].Value[:0]
			for len(value) < valueBytes {
				value = binary.LittleEndian.AppendUint64(value, random.Uint64())
			}
			row.Key, row.Cells[0].Value = key(row.Key[:0], i), value[:valueBytes]
			if !yield(*row, nil) {
				return
			}
		}
	}
}
