package hfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"

	"github.com/heatsink/heatsink/internal/fields"
)

// The trailer's numbers for compression codecs.
const (
	codecLZO = iota
	codecGzip
	codecNone
	codecSnappy
	codecLZ4
	codecBzip2
	codecZstd
	codecLZMA
	codecBrotli
)

// decompressor returns the contents of src, which should have size bytes, and never many more.
type decompressor func(src []byte, size int) ([]byte, error)

func newDecompressor(codec uint64) (decompressor, error) {
	switch codec {
	case codecNone:
		return func(src []byte, _ int) ([]byte, error) { return src, nil }, nil
	case codecGzip:
		return gunzip, nil
	case codecSnappy:
		return framed(unsnappy), nil
	case codecLZ4:
		return framed(lz4.UncompressBlock), nil
	case codecZstd:
		return unzstd, nil
	}
	names := map[uint64]string{codecLZO: "LZO", codecBzip2: "BZIP2", codecLZMA: "LZMA", codecBrotli: "BROTLI"}
	name, known := names[codec]
	if !known {
		name = fmt.Sprint("number ", codec)
	}
	return nil, fmt.Errorf("compression %s is not supported; NONE, GZ, SNAPPY, LZ4 and ZSTD are", name)
}

var errFrame = errors.New("a compressed frame has the wrong size")

// framed undoes Hadoop's block framing: a raw length, then chunks that add up
// to it, each behind its compressed length; and so on to the end.
func framed(chunk func(src, dst []byte) (int, error)) decompressor {
	return func(src []byte, size int) ([]byte, error) {
		in, dst := fields.Reader{Rest: src}, make([]byte, size)
		for done := 0; done < size; {
			end := done + int(in.Int(4))
			if in.Short || end < done || end > size {
				return nil, errFrame
			}
			for done < end {
				packed := in.Sized(4)
				if in.Short {
					return nil, errFrame
				}
				n, err := chunk(packed, dst[done:end:end])
				if err != nil {
					return nil, err
				}
				done += n
			}
		}
		return dst, nil
	}
}

func unsnappy(src, dst []byte) (int, error) {
	if n, err := s2.DecodedLen(src); err != nil || n > len(dst) {
		return 0, errFrame
	}
	out, err := s2.Decode(dst, src)
	return len(out), err
}

// Decoders are costly to make and keep nothing from one block to the next.
var (
	gzipReaders = sync.Pool{New: func() any { return new(gzip.Reader) }}
	zstdDecoder = sync.OnceValue(func() *zstd.Decoder {
		// Only a bad option could fail this.
		d, _ := zstd.NewReader(nil, zstd.WithDecodeAllCapLimit(true), zstd.WithDecoderConcurrency(0))
		return d
	})
)

func gunzip(src []byte, size int) ([]byte, error) {
	r, _ := gzipReaders.Get().(*gzip.Reader)
	defer gzipReaders.Put(r)
	if err := r.Reset(bytes.NewReader(src)); err != nil {
		return nil, err
	}
	dst := make([]byte, size)
	_, err := io.ReadFull(r, dst)
	return dst, err
}

// unzstd reads both forms: Hadoop's native codec writes bare frames, and HBase's
// own codecs put them in Hadoop's block framing.
func unzstd(src []byte, size int) ([]byte, error) {
	if bytes.HasPrefix(src, []byte("\x28\xb5\x2f\xfd")) {
		return zstdDecoder().DecodeAll(src, make([]byte, 0, size))
	}
	return framed(func(src, dst []byte) (int, error) {
		out, err := zstdDecoder().DecodeAll(src, dst[:0])
		return copy(dst, out), err
	})(src, size)
}
