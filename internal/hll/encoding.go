package hll

import (
	"errors"
	"fmt"
)

// The stored form is a header and then the registers: six bits each (dense), or as runs (sparse).
const (
	magic      = "HYLL"
	headerSize = 16 // magic, encoding, three unused bytes, and a cached count
	denseSize  = headerSize + Registers*6/8
	// maxSparseSize is Redis's default for hll-sparse-max-bytes.
	maxSparseSize = 3000

	encodingDense, encodingSparse = 0, 1

	opLongZeros   = 0x40 // 01xxxxxx xxxxxxxx: x+1 zeros. Without either bit, 00xxxxxx is the same.
	opRanks       = 0x80 // 1vvvvvxx: x+1 registers of rank v+1
	maxSparseRank = 32
)

// Encode returns the sketch as Redis stores it: sparse while that is small.
func (s *Sketch) Encode() []byte {
	if b, ok := s.encodeSparse(); ok {
		return b
	}
	return s.encodeDense()
}

func header(encoding byte, capacity int) []byte {
	b := make([]byte, headerSize, capacity)
	b[copy(b, magic)] = encoding
	b[headerSize-1] = 0x80 // the cached count is stale
	return b
}

func (s *Sketch) encodeSparse() ([]byte, bool) {
	b, next := header(encodingSparse, headerSize+3*len(s.sparse)+2), 0
	for m := range s.Marks() {
		if m.Rank() > maxSparseRank || len(b) > maxSparseSize {
			return nil, false
		}
		op := opRanks | (m.Rank()-1)<<2
		if last := &b[len(b)-1]; next > 0 && next == m.Register() && *last&^3 == op && *last&3 < 3 {
			*last++
		} else {
			b = append(appendZeros(b, m.Register()-next), op)
		}
		next = m.Register() + 1
	}
	b = appendZeros(b, Registers-next)
	return b, len(b) <= maxSparseSize
}

func appendZeros(b []byte, n int) []byte {
	switch {
	case n == 0:
		return b
	case n <= opLongZeros:
		return append(b, byte(n-1))
	}
	return append(b, opLongZeros|byte((n-1)>>8), byte(n-1))
}

func (s *Sketch) encodeDense() []byte {
	registers := s.dense
	if registers == nil {
		registers = new([Registers]uint8)
		for _, m := range s.sparse {
			registers[m.Register()] = m.Rank()
		}
	}
	b := header(encodingDense, denseSize)
	for i := 0; i < Registers; i += 4 {
		r := registers[i : i+4]
		b = append(b, r[0]|r[1]<<6, r[1]>>2|r[2]<<4, r[2]>>4|r[3]<<2)
	}
	return b
}

// Decode reads either stored form. No bytes at all are the empty sketch.
func Decode(b []byte) (*Sketch, error) {
	switch {
	case len(b) == 0:
		return new(Sketch), nil
	case len(b) < headerSize || string(b[:len(magic)]) != magic:
		return nil, errors.New("not a HyperLogLog: it has no HYLL header")
	case b[len(magic)] == encodingDense:
		return decodeDense(b)
	case b[len(magic)] == encodingSparse:
		return decodeSparse(b[headerSize:])
	}
	return nil, fmt.Errorf("a HyperLogLog has the unknown encoding %d", b[len(magic)])
}

func decodeDense(b []byte) (*Sketch, error) {
	if len(b) != denseSize {
		return nil, fmt.Errorf("a dense HyperLogLog has %d bytes, not %d", len(b), denseSize)
	}
	registers, highest := new([Registers]uint8), uint8(0)
	for i, b := 0, b[headerSize:]; i < Registers; i, b = i+4, b[3:] {
		r := registers[i : i+4]
		r[0], r[1], r[2], r[3] = b[0]&63, (b[0]>>6|b[1]<<2)&63, (b[1]>>4|b[2]<<4)&63, b[2]>>2
		highest = max(highest, r[0], r[1], r[2], r[3])
	}
	switch {
	case highest > maxRank:
		return nil, fmt.Errorf("a HyperLogLog has a register of %d; no element ranks above %d", highest, maxRank)
	case highest == 0:
		return new(Sketch), nil
	}
	return &Sketch{dense: registers}, nil
}

func decodeSparse(b []byte) (*Sketch, error) {
	s, next := new(Sketch), 0
	for ; len(b) > 0 && next < Registers; b = b[1:] {
		switch op := b[0]; {
		case op&opRanks != 0:
			for range op&3 + 1 {
				if next < Registers {
					s.Add(newMark(next, op>>2&31+1))
				}
				next++
			}
		case op&opLongZeros == 0:
			next += int(op) + 1
		case len(b) > 1:
			next += int(op&63)<<8 + int(b[1]) + 1
			b = b[1:]
		default:
			return nil, errors.New("a sparse HyperLogLog ends in the middle of a run")
		}
	}
	if len(b) > 0 || next != Registers {
		return nil, fmt.Errorf("the runs of a sparse HyperLogLog do not add up to %d registers", Registers)
	}
	return s, nil
}

// Union returns stored with the elements of s, or nil if it has them all already.
func Union(stored []byte, s *Sketch) ([]byte, error) {
	if len(stored) == 0 {
		return s.Encode(), nil
	}
	union, err := Decode(stored)
	if err != nil || !union.Merge(s) {
		return nil, err
	}
	return union.Encode(), nil
}
