package engine

import (
	"encoding/binary"
	"math"
)

// Never is the expiry of a cell that has no TTL.
const Never = math.MaxInt64

// Version is one version of a cell. Packed, it passes through scans and loads
// as a cell with a column of its own. Times are in milliseconds.
type Version struct {
	Column        string
	Time, Expires int64
	// Type and Tags are HBase's.
	Type        byte
	Tags, Value []byte
}

// versionSuffix follows the column: the time, inverted so that the newest sorts first, and the type.
const versionSuffix = 8 + 1

// Pack copies the version into a cell.
func (v Version) Pack() Cell {
	var suffix [versionSuffix]byte
	binary.BigEndian.PutUint64(suffix[:], ^uint64(v.Time))
	suffix[8] = v.Type
	value := make([]byte, 0, 2*binary.MaxVarintLen64+len(v.Tags)+len(v.Value))
	value = binary.AppendVarint(value, Never-v.Expires)
	value = append(binary.AppendUvarint(value, uint64(len(v.Tags))), v.Tags...)
	return Cell{Column: v.Column + string(suffix[:]), Value: append(value, v.Value...)}
}

// Unpack undoes [Version.Pack].
func Unpack(c Cell) Version {
	end := len(c.Column) - versionSuffix
	left, n := binary.Varint(c.Value)
	tags, value, _ := CutField(c.Value[n:])
	return Version{
		Column: c.Column[:end], Time: int64(^binary.BigEndian.Uint64([]byte(c.Column[end:]))), Type: c.Column[end+8],
		Expires: Never - left, Tags: tags, Value: value,
	}
}
