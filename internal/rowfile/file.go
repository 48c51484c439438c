// Package rowfile reads the files that users bring: CSV as spreadsheets save it,
// JSON Lines and plain logs, any of them gzipped.
//
// The format is told from the content and never from the name. Values stay the
// text that the file holds, and an error names the line at fault.
package rowfile

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxRow is the most bytes in one line, or in one row that spans lines.
	MaxRow = 16 << 20
	// headSize is how much of a file is looked at to learn its format and find its header.
	headSize = 1 << 20
)

// A File is a user's file, opened for reading by line or by row.
type File struct {
	head  []byte
	lines *lines
}

// Open prepares to read r, which it unpacks if it is gzip. The text is UTF-8,
// or UTF-16 with a byte-order mark.
func Open(r io.Reader) (*File, error) {
	raw := bufio.NewReaderSize(r, 64<<10)
	magic, err := raw.Peek(4)
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	r = raw
	switch {
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		zipped, err := gzip.NewReader(raw)
		if err != nil {
			return nil, damaged(err)
		}
		r = gzipErrors{zipped}
	case string(magic) == "PK\x03\x04" || string(magic) == "\xd0\xcf\x11\xe0":
		return nil, errors.New("this is a workbook or a ZIP archive; save the sheet as CSV UTF-8, or unpack it")
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))

	head, err := io.ReadAll(io.LimitReader(r, headSize))
	if err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(head)) == 0 && len(head) < headSize {
		return nil, errors.New("the file is empty")
	}
	return &File{head: head, lines: newLines(io.MultiReader(bytes.NewReader(head), r), lineEnd(head))}, nil
}

// Head returns the first n lines without using them up. The last may be cut short.
func (f *File) Head(n int) []string {
	var first []string
	for l := f.headLines(); len(first) < n; {
		text, err := l.next()
		if err != nil {
			break
		}
		first = append(first, text)
	}
	return first
}

// Line returns the next line and its number, or io.EOF.
func (f *File) Line() (text string, number int, err error) {
	text, err = f.lines.next()
	return text, f.lines.number, err
}

func (f *File) headLines() *lines { return newLines(bytes.NewReader(f.head), lineEnd(f.head)) }

// lineEnd returns LF, or CR for a file that Excel saved as "CSV (Macintosh)".
func lineEnd(head []byte) byte {
	if i := bytes.IndexAny(head, "\r\n"); i >= 0 && head[i] == '\r' && !bytes.Contains(head, []byte("\r\n")) {
		return '\r'
	}
	return '\n'
}

type lines struct {
	r      *bufio.Reader
	end    byte
	number int // of the line last returned
}

func newLines(r io.Reader, end byte) *lines {
	return &lines{r: bufio.NewReaderSize(r, 64<<10), end: end}
}

// next never returns the start of a line that a failed read cut short, as bufio.Scanner would.
func (l *lines) next() (string, error) {
	var long []byte
	line, err := l.r.ReadSlice(l.end)
	for errors.Is(err, bufio.ErrBufferFull) && len(long) <= MaxRow {
		long = append(long, line...)
		line, err = l.r.ReadSlice(l.end)
	}
	if long != nil {
		line = append(long, line...)
	}
	if len(line) > MaxRow {
		return "", fmt.Errorf("line %d is longer than the limit of %d MiB", l.number+1, MaxRow>>20)
	}
	if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return "", err
	}
	l.number++
	// Files joined end to end keep their byte-order marks.
	return strings.TrimPrefix(string(bytes.TrimRight(line, "\r\n")), "\ufeff"), nil
}

// gzipErrors says in the user's terms why unpacking failed.
type gzipErrors struct{ r io.Reader }

func (g gzipErrors) Read(p []byte) (int, error) {
	n, err := g.r.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = damaged(err)
	}
	return n, err
}

func damaged(err error) error { return fmt.Errorf("the gzip data is cut short or damaged: %w", err) }
