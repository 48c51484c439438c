package hfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// compressor appends the compressed form of src to dst. It is for one goroutine.
type compressor func(dst, src []byte) ([]byte, error)

// newCompressor returns a codec's number and, unless that is none, its compressor.
func newCompressor(name string) (uint64, compressor) {
	switch name {
	case "gz":
		return codecGzip, gzipper()
	case "snappy":
		return codecSnappy, framing(snappy)
	case "lz4":
		return codecLZ4, framing(lz4Blocks())
	case "zstd":
		return codecZstd, framing(zstdFrame)
	}
	return codecNone, nil
}

// maxChunk is well within the buffer of 256 KiB that Hadoop's codecs decompress into.
const maxChunk = 128 << 10

// framing adds what [framed] undoes.
func framing(compress compressor) compressor {
	return func(dst, src []byte) (_ []byte, err error) {
		dst = binary.BigEndian.AppendUint32(dst, uint32(len(src)))
		for chunk := range slices.Chunk(src, maxChunk) {
			start := len(dst)
			dst, err = compress(append(dst, 0, 0, 0, 0), chunk)
			if err != nil {
				return nil, err
			}
			binary.BigEndian.PutUint32(dst[start:], uint32(len(dst)-start-4))
		}
		return dst, nil
	}
}

func gzipper() compressor {
	w := gzip.NewWriter(nil)
	return func(dst, src []byte) ([]byte, error) {
		out := bytes.NewBuffer(dst)
		w.Reset(out)
		_, err := w.Write(src)
		err = errors.Join(err, w.Close())
		return out.Bytes(), err
	}
}

func snappy(dst, src []byte) ([]byte, error) {
	dst = slices.Grow(dst, s2.MaxEncodedLen(len(src)))
	return append(dst, s2.EncodeSnappy(dst[len(dst):cap(dst)], src)...), nil
}

func lz4Blocks() compressor {
	var c lz4.Compressor
	return func(dst, src []byte) ([]byte, error) {
		dst = slices.Grow(dst, lz4.CompressBlockBound(len(src)))
		n, err := c.CompressBlock(src, dst[len(dst):cap(dst)])
		return dst[:len(dst)+n], err
	}
}

// An encoder is costly to make, and keeps nothing from one block to the next.
var zstdEncoder = sync.OnceValue(func() *zstd.Encoder {
	// The frame states its size, which HBase needs. Only a bad option could fail this.
	e, _ := zstd.NewWriter(nil, zstd.WithSingleSegment(true), zstd.WithWindowSize(maxChunk), zstd.WithEncoderCRC(false))
	return e
})

func zstdFrame(dst, src []byte) ([]byte, error) { return zstdEncoder().EncodeAll(src, dst), nil }
