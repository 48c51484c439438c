package hfile

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
	"io"
)

// A block is a header, a payload, and a checksum for each slice of those two.
const (
	headerSize       = 33
	bytesPerChecksum = 16384

	// maxBlock is far above what HBase writes: a block ends with the first
	// cell that takes it past 64 KiB, and a cell has at most 10 MiB.
	maxBlock = 256 << 20
)

// Where a header keeps each field, after 8 bytes of magic.
const (
	atBodySize     = 8  // payload and checksums, as stored
	atRawSize      = 12 // the payload once decompressed
	atPrevious     = 16 // the offset of the last block with this magic
	atChecksumType = 24
	atChecksumStep = 25
	atCheckedSize  = 29 // header and payload, as stored
)

const (
	magicData        = "DATABLK*"
	magicEncodedData = "DATABLKE"
	magicLeafIndex   = "IDXLEAF2"
	magicMiddleIndex = "IDXINTE2"
	magicRootIndex   = "IDXROOT2"
	magicFileInfo    = "FILEINF2"
	magicMeta        = "METABLKc"
	magicBloom       = "BLMFBLK2"
	magicTrailer     = `TRABLK"$`
)

const (
	checksumNone = iota
	checksumCRC32
	checksumCRC32C
)

// block is a block whose checksums have been verified.
type block struct {
	magic   string
	stored  []byte // the payload, still compressed
	rawSize int
	next    int64
	// nextHeader was read with this block, so that a scan makes one read for each.
	nextHeader []byte
}

// readBlock reads the block at offset. header is its header if that is known.
func (r *Reader) readBlock(offset int64, header []byte) (block, error) {
	if offset < 0 || offset > r.end-headerSize {
		return block{}, corrupt("a block is said to be at offset %d, outside the file", offset)
	}
	if header == nil {
		header = make([]byte, headerSize)
		if err := readAt(r.file, header, offset); err != nil {
			return block{}, err
		}
	}
	field := func(at int) int64 { return int64(binary.BigEndian.Uint32(header[at:])) }
	size, checked, step := headerSize+field(atBodySize), field(atCheckedSize), field(atChecksumStep)
	if size > r.end-offset || size > maxBlock || field(atRawSize) > maxBlock ||
		checked < headerSize || step == 0 || size != checked+4*((checked+step-1)/step) {
		return block{}, corrupt("the block at offset %d has an impossible header", offset)
	}
	buf := make([]byte, size+headerSize) // the trailer is longer than a header, so there is always as much
	copy(buf, header)
	if err := readAt(r.file, buf[headerSize:], offset+headerSize); err != nil {
		return block{}, err
	}
	if !verify(header[atChecksumType], buf[:checked], buf[checked:size], step) {
		return block{}, corrupt("the block at offset %d fails its checksum", offset)
	}
	return block{
		magic: string(buf[:8]), stored: buf[headerSize:checked], rawSize: int(field(atRawSize)),
		next: offset + size, nextHeader: buf[size:],
	}, nil
}

func verify(kind byte, data, sums []byte, step int64) bool {
	var table *crc32.Table
	switch kind {
	case checksumNone:
		return true
	case checksumCRC32:
		table = crc32.IEEETable
	case checksumCRC32C:
		table = crc32.MakeTable(crc32.Castagnoli)
	default:
		return false
	}
	for ; len(data) > 0; sums = sums[4:] {
		n := min(step, int64(len(data)))
		if crc32.Checksum(data[:n], table) != binary.BigEndian.Uint32(sums) {
			return false
		}
		data = data[n:]
	}
	return true
}

// payload decompresses a block.
func (r *Reader) payload(b block) ([]byte, error) {
	raw, err := r.decompress(b.stored, b.rawSize)
	if err != nil {
		return nil, corrupt("the block before offset %d does not decompress: %v", b.next, err)
	}
	if len(raw) != b.rawSize {
		return nil, corrupt("the block before offset %d has %d bytes, not %d", b.next, len(raw), b.rawSize)
	}
	return raw, nil
}

func readAt(f io.ReaderAt, buf []byte, offset int64) error {
	n, err := f.ReadAt(buf, offset)
	if n == len(buf) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		return corrupt("it ends at offset %d, before its stated size", offset+int64(n))
	}
	return err
}

// sealBlock fills in the header that buf starts with, and appends the checksums.
func sealBlock(buf []byte, magic string, previous int64, rawSize int) []byte {
	checked := len(buf)
	sums := 4 * ((checked + bytesPerChecksum - 1) / bytesPerChecksum)
	copy(buf, magic)
	binary.BigEndian.PutUint32(buf[atBodySize:], uint32(checked-headerSize+sums))
	binary.BigEndian.PutUint32(buf[atRawSize:], uint32(rawSize))
	binary.BigEndian.PutUint64(buf[atPrevious:], uint64(previous))
	buf[atChecksumType] = checksumCRC32C
	binary.BigEndian.PutUint32(buf[atChecksumStep:], bytesPerChecksum)
	binary.BigEndian.PutUint32(buf[atCheckedSize:], uint32(checked))
	table := crc32.MakeTable(crc32.Castagnoli)
	for at := 0; at < checked; at += bytesPerChecksum {
		buf = binary.BigEndian.AppendUint32(buf, crc32.Checksum(buf[at:min(at+bytesPerChecksum, checked)], table))
	}
	return buf
}
