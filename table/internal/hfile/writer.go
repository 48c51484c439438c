package hfile

import (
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

// Writer writes a file for bulk loading: plain uncompressed blocks under one level of index.
type Writer struct {
	out    io.Writer
	offset int64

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
func NewWriter(out io.Writer) *Writer {
	return &Writer{out: out, block: make([]byte, headerSize, 2*blockSize), lastBlock: -1, minTime: math.MaxInt64}
}

// Add copies in a cell, without tags or sequence. HBase does not check the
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
	w.cells++
	w.keyBytes, w.valueBytes = w.keyBytes+uint64(c.keyLen()), w.valueBytes+uint64(len(c.Value))
	w.minTime, w.maxTime = min(w.minTime, c.Timestamp), max(w.maxTime, c.Timestamp)
	if len(w.block) < headerSize+blockSize {
		return nil
	}
	return w.flush()
}

// flush writes the data block, if it has cells, and indexes it by its first key.
func (w *Writer) flush() error {
	if len(w.block) == headerSize {
		return nil
	}
	w.lastKey = w.last.appendKey(w.lastKey[:0])
	var first Cell
	_, err := first.Parse(w.block[headerSize:])
	if err = errors.Join(err, w.last.parseKey(w.lastKey)); err != nil {
		return err
	}
	sealed := sealBlock(w.block, magicData, w.lastBlock)
	w.index = binary.BigEndian.AppendUint64(w.index, uint64(w.offset))
	w.index = binary.BigEndian.AppendUint32(w.index, uint32(len(sealed)))
	w.index = first.appendKey(appendVLong(w.index, first.keyLen()))
	w.blocks++
	w.lastBlock, w.block = w.offset, sealed[:headerSize]
	return w.write(sealed)
}

func (w *Writer) write(b []byte) error {
	w.offset += int64(len(b))
	_, err := w.out.Write(b)
	return err
}

// Close finishes the file, which must have a cell. It does not close the writer beneath.
func (w *Writer) Close() error {
	if w.cells == 0 {
		return errors.New("HBase does not load an empty file")
	}
	if err := w.flush(); err != nil {
		return err
	}
	seal := func(magic string, previous int64, payload []byte) []byte {
		return sealBlock(append(make([]byte, headerSize), payload...), magic, previous)
	}
	root := w.offset
	tail := append(seal(magicRootIndex, -1, w.index), seal(magicRootIndex, root, nil)...) // the second is the meta index
	info := root + int64(len(tail))
	tail = append(tail, seal(magicFileInfo, -1, w.fileInfo())...)

	trailer := make([]byte, trailerSize)
	copy(trailer, protowire.AppendBytes([]byte(magicTrailer), wire.Builder(nil).
		Uint(trailerFileInfo, uint64(info)).
		Uint(trailerRootIndex, uint64(root)).
		Uint(trailerIndexBytes, uint64(len(w.index))).
		Uint(trailerRawBytes, uint64(root)+uint64(len(tail))+trailerSize).
		Uint(trailerRootEntries, w.blocks).
		Uint(trailerMetaEntries, 0).
		Uint(trailerCells, w.cells).
		Uint(trailerLevels, 1).
		Uint(trailerFirstBlock, 0).
		Uint(trailerLastBlock, uint64(w.lastBlock)).
		Bytes(trailerComparator, []byte("org.apache.hadoop.hbase.KeyValue$KVComparator")).
		Uint(trailerCodec, codecNone)))
	binary.BigEndian.PutUint32(trailer[trailerSize-4:], version)
	return w.write(append(tail, trailer...))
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
	return protowire.AppendBytes([]byte("PBUF"), info)
}
