package rowfile

import (
	"bufio"
	"bytes"
	"compress/bzip2"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/klauspost/compress/zstd"
)

// maxWindow bounds the memory that a zstd file can ask for, as the zstd program does.
const maxWindow = 128 << 20

// unpack returns the content of r, which may be compressed.
func unpack(r io.Reader) (io.Reader, error) {
	raw := bufio.NewReaderSize(r, 64<<10)
	magic, err := raw.Peek(10)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	var u unpacker
	switch {
	case hasAt(magic, 0, "\x1f\x8b"):
		u.name = "gzip"
		u.r, err = gzip.NewReader(raw)
	case hasAt(magic, 0, "\x28\xb5\x2f\xfd", "\x50\x2a\x4d\x18"): // pzstd begins with the second
		// With a concurrency of one, the decoder starts no goroutine and needs no Close.
		u.name = "zstd"
		u.r, err = zstd.NewReader(raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	case hasAt(magic, 0, "BZh") && hasAt(magic, 4, "1AY&SY", "\x17rE8P\x90"):
		u.name = "bzip2"
		u.r, err = bzip2.NewReader(raw), nil
	default:
		return raw, nil
	}
	return u, u.explain(err)
}

// An unpacker says in the user's terms why unpacking failed.
type unpacker struct {
	name string
	r    io.Reader
}

func (u unpacker) Read(p []byte) (int, error) {
	n, err := u.r.Read(p)
	return n, u.explain(err)
}

func (u unpacker) explain(err error) error {
	switch {
	case err == nil || errors.Is(err, io.EOF):
		return err
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded):
		return fmt.Errorf("the zstd data needs over %d MiB; pipe it in from zstd -dc --long=31", maxWindow>>20)
	}
	return fmt.Errorf("the %s data is cut short or damaged: %w", u.name, err)
}

// refuseBinary names the formats that users bring and that are not read.
func refuseBinary(head []byte) error {
	switch {
	case hasAt(head, 0, "PK\x03\x04", "\xd0\xcf\x11\xe0"):
		return errors.New("this is a workbook or a ZIP archive; save the sheet as CSV UTF-8, or unpack it")
	case hasAt(head, 0, "\xfd7zXZ\x00"):
		return errors.New("this is compressed with xz; pipe it in from xz -dc")
	case hasAt(head, 0, "\x04\x22\x4d\x18"):
		return errors.New("this is compressed with lz4; pipe it in from lz4 -dc")
	case hasAt(head, 0, "7z\xbc\xaf"), hasAt(head, 257, "ustar\x00", "ustar  \x00"):
		return errors.New("this is a tar or 7z archive; unpack it")
	case hasAt(head, 0, "PAR1\x15", "Obj\x01", "SQLite format 3\x00"):
		return errors.New("this is a Parquet, Avro or SQLite file; export it as CSV or JSON Lines")
	}
	return nil
}

func hasAt(data []byte, offset int, marks ...string) bool {
	data = data[min(offset, len(data)):]
	return slices.ContainsFunc(marks, func(mark string) bool { return bytes.HasPrefix(data, []byte(mark)) })
}
