package spreadid

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
)

// An ID is never negative, so it fits a signed 64-bit column.
//
// In JSON it is written as a string, because JavaScript rounds numbers of this
// size. It is read exactly from a string or a number.
type ID int64

// Parse reads an ID written in decimal.
func Parse(s string) (ID, error) {
	n, err := strconv.ParseUint(s, 10, 63)
	if err != nil {
		return 0, fmt.Errorf("spreadid: %.40q is not an ID: want a whole number from 0 to %d", s, int64(math.MaxInt64))
	}
	return ID(n), nil
}

// FromKey reads an ID from the row key that [ID.Key] made.
func FromKey(key []byte) (ID, error) {
	if len(key) != 8 || key[0] >= 0x80 {
		return 0, fmt.Errorf("spreadid: key %.20x is not an ID: want 8 bytes with the first bit clear", key)
	}
	return ID(binary.BigEndian.Uint64(key)), nil
}

// Key returns the ID as a row key: eight bytes that sort as the number does.
func (id ID) Key() []byte {
	return binary.BigEndian.AppendUint64(make([]byte, 0, 8), uint64(id))
}

// String returns the ID in decimal.
func (id ID) String() string { return strconv.FormatInt(int64(id), 10) }

// MarshalText writes the ID in decimal.
func (id ID) MarshalText() ([]byte, error) { return strconv.AppendInt(nil, int64(id), 10), nil }

// UnmarshalText reads an ID written in decimal.
func (id *ID) UnmarshalText(text []byte) error {
	parsed, err := Parse(string(text))
	if err == nil {
		*id = parsed
	}
	return err
}

// UnmarshalJSON reads an ID from a string or a number. Null leaves it unchanged.
func (id *ID) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	return id.UnmarshalText(bytes.Trim(data, `"`))
}
