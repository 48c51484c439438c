// Package wire reads and writes protobuf fields by number, for the few HBase
// messages and fields that gohbase has no generated code for.
package wire

import (
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// Message is the fields of a message, in order.
type Message []field

type field struct {
	number protowire.Number
	varint uint64
	bytes  []byte
}

// Parse splits a message into fields, which point into b.
func Parse(b []byte) (Message, error) { return Message(nil).Reparse(b) }

// Reparse is [Parse] into the memory of m.
func (m Message) Reparse(b []byte) (Message, error) {
	m = m[:0]
	for len(b) > 0 {
		number, kind, n := protowire.ConsumeField(b)
		if n < 0 {
			return nil, protowire.ParseError(n)
		}
		_, _, tag := protowire.ConsumeTag(b)
		f := field{number: number}
		switch kind {
		case protowire.VarintType:
			f.varint, _ = protowire.ConsumeVarint(b[tag:])
		case protowire.BytesType:
			f.bytes, _ = protowire.ConsumeBytes(b[tag:])
		}
		m, b = append(m, f), b[n:]
	}
	return m, nil
}

func (m Message) last(number protowire.Number) field {
	for _, f := range slices.Backward(m) {
		if f.number == number {
			return f
		}
	}
	return field{}
}

// Uint returns an integer field, or 0 if it is absent.
func (m Message) Uint(number protowire.Number) uint64 { return m.last(number).varint }

// Bytes returns a bytes, string or message field, or nil if it is absent.
func (m Message) Bytes(number protowire.Number) []byte { return m.last(number).bytes }

// All returns the values of a repeated bytes, string or message field.
func (m Message) All(number protowire.Number) [][]byte {
	var all [][]byte
	for _, f := range m {
		if f.number == number {
			all = append(all, f.bytes)
		}
	}
	return all
}

// Builder is an encoded message that fields are appended to.
type Builder []byte

// Uint appends an integer or boolean field.
func (b Builder) Uint(number protowire.Number, v uint64) Builder {
	return protowire.AppendVarint(protowire.AppendTag(b, number, protowire.VarintType), v)
}

// Bytes appends a bytes, string or message field.
func (b Builder) Bytes(number protowire.Number, v []byte) Builder {
	return protowire.AppendBytes(protowire.AppendTag(b, number, protowire.BytesType), v)
}
