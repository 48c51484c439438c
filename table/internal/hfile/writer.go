package hfile

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/heatsink/heatsink/table/internal/wire"
)

const blockSize = 64 << 10

// MaxRow is the length of the longest row key.
const MaxRow = math.MaxInt16

// Format is how a file is written. The zero Format is uncompressed and has no tags.
type Format struct {
	// Compression is gz, snappy, lz4 or zstd. Anything else is none.
	Compression string
	Tags        bool
}

// Writer writes a file for bulk loading: blocks of plain cells under one level of index.
type Writer struct {
	out    io.Writer
	offset int64
	err    error // the first failure, after which nothing more is written

	tags     bool
	maxTags  int
	codec    uint64
	compress compressor
	sealed   []byte // room for a compressed block
	rawBytes uint64 // of the blocks so far, with their headers

	block     []byte // room for a header, then the cells so far
	lastBlock int64  // the offset of the last data block, or -1
	index     []byte
	blocks    uint64

	last                 Cell // it points into block, or into lastKey once that is written
	lastKey              []byte
	cells                uint64
	keyBytes, valueBytes uint64
	minTime, maxTime     int64
}

// NewWriter starts a file.
func NewWriter(out io.Writer, format Format) *Writer {
	w := &Writer{out: out, tags: format.Tags, lastBlock: -1, minTime: math.MaxInt64}
	w.block = make([]byte, headerSize, 2*blockSize)
	w.codec, w.compress = newCompressor(format.Compression)
	return w
}

// Add copies in a cell, without its sequence. HBase does not check the
// order of a file that it loads, so this does.
func (w *Writer) Add(c *Cell) error {
	if len(c.Row) > MaxRow || len(c.Family) > math.MaxInt8 {
		return fmt.Errorf("row %.64q or its family is too long for HBase", c.Row)
	}
	if w.cells > 0 && Compare(&w.last, c) >= 0 {
		return fmt.Errorf("row %.64q, column %.64q is out of order", c.Row, c.Qualifier)
	}
	start := len(w.block)
	w.block = c.Append(w.block)
	if _, err := w.last.Parse(w.block[start:]); err != nil {
		return err
	}
	if w.tags {
		w.block = append(binary.BigEndian.AppendUint16(w.block, uint16(len(c.Tags))), c.Tags...)
		w.maxTags = max(w.maxTags, len(c.Tags))
	}
	w.cells++
	w.keyBytes, w.valueBytes = w.keyBytes+uint64(c.keyLen()), w.valueBytes+uint64(len(c.Value))
	w.minTime, w.maxTime = min(w.minTime, c.Timestamp), max(w.maxTime, c.Timestamp)
	if len(w.block) >= headerSize+blockSize {
		w.flush()
	}
	return w.err
}

// flush writes the data block, if it has cells, and indexes it by its first key.
func (w *Writer) flush() {
	if len(w.block) == headerSize {
		return
	}
	w.lastKey = w.last.appendKey(w.lastKey[:0])
	var first Cell
	_, err := first.Parse(w.block[headerSize:])
	w.err = cmp.Or(w.err, err, w.last.parseKey(w.lastKey))
	w.lastBlock = w.writeBlock(magicData, w.lastBlock, w.block)
	w.index = binary.BigEndian.AppendUint64(w.index, uint64(w.lastBlock))
	w.index = binary.BigEndian.AppendUint32(w.index, uint32(w.offset-w.lastBlock))
	w.index = first.appendKey(appendVLong(w.index, first.keyLen()))
	w.blocks++
	w.block = w.block[:headerSize]
}

// writeBlock takes a block that starts with room for its header, and returns where in the file it begins.
func (w *Writer) writeBlock(magic string, previous int64, block []byte) int64 {
	start, rawSize := w.offset, len(block)-headerSize
	w.rawBytes += uint64(len(block))
	if w.err == nil && w.compress != nil {
		w.sealed, w.err = w.compress(append(w.sealed[:0], block[:headerSize]...), block[headerSize:])
		block = w.sealed
	}
	if w.err == nil {
		block = sealBlock(block, magic, previous, rawSize)
		w.offset += int64(len(block))
		_, w.err = w.out.Write(block)
	}
	return start
}

// Close finishes the file, which must have a cell. It does not close the writer beneath.
func (w *Writer) Close() error {
	if w.cells == 0 {
		return errors.New("HBase does not load an empty file")
	}
	w.flush()
	root := w.writeBlock(magicRootIndex, -1, append(w.block, w.index...))
	w.writeBlock(magicRootIndex, root, w.block) // the meta index, which is empty
	info := w.writeBlock(magicFileInfo, -1, append(w.block, w.fileInfo()...))
	if w.err != nil {
		return w.err
	}

	trailer := make([]byte, trailerSize)
	copy(trailer, protowire.AppendBytes([]byte(magicTrailer), wire.Builder(nil).
		Uint(trailerFileInfo, uint64(info)).
		Uint(trailerRootIndex, uint64(root)).
		Uint(trailerIndexBytes, uint64(len(w.index))).
		Uint(trailerRawBytes, w.rawBytes+trailerSize).
		Uint(trailerRootEntries, w.blocks).
		Uint(trailerMetaEntries, 0).
		Uint(trailerCells, w.cells).
		Uint(trailerLevels, 1).
		Uint(trailerFirstBlock, 0).
		Uint(trailerLastBlock, uint64(w.lastBlock)).
		Bytes(trailerComparator, []byte("org.apache.hadoop.hbase.KeyValue$KVComparator")).
		Uint(trailerCodec, w.codec)))
	binary.BigEndian.PutUint32(trailer[trailerSize-4:], version)
	_, err := w.out.Write(trailer)
	return err
}

func (w *Writer) fileInfo() []byte {
	var info wire.Builder
	put := func(key string, value []byte) {
		info = info.Bytes(1, wire.Builder(nil).Bytes(1, []byte(key)).Bytes(2, value))
	}
	i64 := func(n int64) []byte { return binary.BigEndian.AppendUint64(nil, uint64(n)) }
	put("BULKLOAD_TIMESTAMP", i64(w.maxTime))
	put("EARLIEST_PUT_TS", i64(w.minTime))
	put("TIMERANGE", append(i64(w.minTime), i64(w.maxTime)...))
	put("hfile.AVG_KEY_LEN", binary.BigEndian.AppendUint32(nil, uint32(w.keyBytes/w.cells)))
	put("hfile.AVG_VALUE_LEN", binary.BigEndian.AppendUint32(nil, uint32(w.valueBytes/w.cells)))
	put("hfile.CREATE_TIME_TS", i64(w.maxTime))
	put(infoLastKey, w.lastKey)
	if w.tags {
		put(infoMaxTags, binary.BigEndian.AppendUint32(nil, uint32(w.maxTags)))
		put(infoTagsCompressed, []byte{0})
	}
	return protowire.AppendBytes([]byte("PBUF"), info)
}
