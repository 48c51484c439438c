package hfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink/heatsink/table/internal/wire"
)

// The trailer is the file's last bytes: a magic, a protobuf, zeros, and the version.
const (
	trailerSize = 4096
	version     = 3<<24 | 3 // minor, then major
)

// The fields of the trailer's protobuf.
const (
	trailerFileInfo = iota + 1
	trailerRootIndex
	trailerIndexBytes
	trailerRawBytes
	trailerRootEntries
	trailerMetaEntries
	trailerCells
	trailerLevels
	trailerFirstBlock
	trailerLastBlock
	trailerComparator
	trailerCodec
	trailerEncryptionKey
)

// Keys of the file info.
const (
	infoLastKey        = "hfile.LASTKEY"
	infoMaxTags        = "hfile.MAX_TAGS_LEN"
	infoTagsCompressed = "hfile.TAGS_COMPRESSED"
	infoCellVersion    = "KEY_VALUE_VERSION"
	infoEncoding       = "DATA_BLOCK_ENCODING"
	infoMaxSequence    = "MAX_SEQ_ID_KEY"
)

// Reader is an open file. It is safe for concurrent use if the file is.
type Reader struct {
	file       io.ReaderAt
	end        int64 // where the trailer starts
	dataEnd    int64 // where the root index starts, after all cells
	cells      uint64
	levels     uint64
	root       []indexEntry
	info       map[string][]byte
	decompress decompressor
	layout     layout
}

// layout is how a file's data blocks hold cells.
type layout struct {
	encoding       uint16
	tags, sequence bool // whether each cell is followed by these
	packedTags     bool // whether tags are compressed with a dictionary
}

// Open reads a file's trailer, root index and file info.
func Open(file io.ReaderAt, size int64) (*Reader, error) {
	trailer, err := readTrailer(file, size)
	if err != nil {
		return nil, err
	}
	if len(trailer.Bytes(trailerEncryptionKey)) > 0 {
		return nil, errors.New("encryption is not supported")
	}
	r := &Reader{
		file: file, end: size - trailerSize, dataEnd: int64(trailer.Uint(trailerRootIndex)),
		cells: trailer.Uint(trailerCells), levels: trailer.Uint(trailerLevels),
	}
	r.decompress, err = newDecompressor(trailer.Uint(trailerCodec))
	if err != nil {
		return nil, err
	}
	if err := r.readRoot(trailer.Uint(trailerRootEntries)); err != nil {
		return nil, err
	}
	if err := r.readInfo(int64(trailer.Uint(trailerFileInfo))); err != nil {
		return nil, err
	}
	// The trailer has no checksum, but the file info does, and has a last key if there are cells.
	if _, hasCells := r.info[infoLastKey]; hasCells != (len(r.root) > 0) || hasCells != (r.cells > 0) {
		return nil, corrupt("its trailer, index and file info disagree on whether it has cells")
	}
	return r, r.readLayout()
}

func readTrailer(file io.ReaderAt, size int64) (wire.Message, error) {
	if size < 4 {
		return nil, corrupt("it has only %d bytes", size)
	}
	tail := make([]byte, min(size, trailerSize))
	if err := readAt(file, tail, size-int64(len(tail))); err != nil {
		return nil, err
	}
	major := binary.BigEndian.Uint32(tail[len(tail)-4:]) & 0xffffff
	if major != 3 && major > 0 && bytes.Contains(tail, []byte(magicTrailer)) {
		return nil, fmt.Errorf("HFile version %d is not supported; version 3 is", major)
	}
	rest, ok := bytes.CutPrefix(tail, []byte(magicTrailer))
	if !ok || major != 3 || len(tail) < trailerSize {
		return nil, corrupt("it does not end with a trailer, so it is truncated or is no HFile")
	}
	message, n := protowire.ConsumeBytes(rest)
	trailer, err := wire.Parse(message)
	if n < 0 || err != nil {
		return nil, corrupt("its trailer does not parse")
	}
	return trailer, nil
}

// readPayload returns the contents of the block at offset, which must have magic.
func (r *Reader) readPayload(offset int64, magic string) ([]byte, error) {
	b, err := r.readBlock(offset, nil)
	if err != nil {
		return nil, err
	}
	if b.magic != magic {
		return nil, corrupt("the block at offset %d is %q, not %q", offset, b.magic, magic)
	}
	return r.payload(b)
}

func (r *Reader) readInfo(offset int64) error {
	payload, err := r.readPayload(offset, magicFileInfo)
	if err != nil {
		return err
	}
	payload, ok := bytes.CutPrefix(payload, []byte("PBUF"))
	message, n := protowire.ConsumeBytes(payload)
	info, err := wire.Parse(message)
	if !ok || n < 0 || err != nil {
		return corrupt("its file info does not parse")
	}
	r.info = map[string][]byte{}
	for _, b := range info.All(1) {
		pair, err := wire.Parse(b)
		if err != nil {
			return corrupt("its file info does not parse")
		}
		r.info[string(pair.Bytes(1))] = pair.Bytes(2)
	}
	return nil
}

func (r *Reader) readLayout() error {
	_, r.layout.tags = r.info[infoMaxTags]
	r.layout.sequence = string(r.info[infoCellVersion]) == "\x00\x00\x00\x01"
	switch name := string(r.info[infoEncoding]); name {
	case "", "NONE":
	case "ROW_INDEX_V1":
		r.layout.encoding = encodingRowIndex
	case "FAST_DIFF":
		r.layout.encoding = encodingFastDiff
		// HBase sets this by default. It matters only in a file where some cell has tags.
		r.layout.packedTags = string(r.info[infoTagsCompressed]) == "\xff"
	default:
		return fmt.Errorf("data block encoding %.32q is not supported; NONE, FAST_DIFF and ROW_INDEX_V1 are", name)
	}
	return nil
}

// MaxSequence returns the number that orders this file among those of its store.
func (r *Reader) MaxSequence() int64 {
	if b := r.info[infoMaxSequence]; len(b) == 8 {
		return int64(binary.BigEndian.Uint64(b))
	}
	return 0
}
