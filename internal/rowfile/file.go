// Package rowfile reads the files that users bring: CSV as spreadsheets save it,
// JSON Lines and plain logs, any of them compressed.
//
// The format is told from the content and never from the name. Values stay the
// text that the file holds, and an error names the line at fault.
package rowfile

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	// MaxRow is the most bytes in one line that is not JSON, or in one row that spans lines.
	MaxRow = 16 << 20
	// headSize is how much of a file is looked at to learn its format and find its header.
	headSize = 1 << 20
)

// A File is a user's file, opened for reading by line or by row.
type File struct {
	// Dialect says how values are written between separators: "csv", "plain",
	// "postgres", "mysql" or "sqlcmd". Without it, a value that is in doubt is an error.
	Dialect string
	// EscapedKeys makes each \xNN in a key one byte.
	EscapedKeys bool

	head  []byte
	lines *lines
}

// Open prepares to read r, which it unpacks if it is gzip, zstd or bzip2.
// The text is UTF-8, or UTF-16 with a byte-order mark.
func Open(r io.Reader) (*File, error) {
	r, err := unpack(r)
	if err != nil {
		return nil, err
	}
	r = transform.NewReader(r, unicode.BOMOverride(transform.Nop))

	head, err := io.ReadAll(io.LimitReader(r, headSize))
	if err != nil {
		return nil, err
	}
	if err := refuseBinary(head); err != nil {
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
	i := bytes.IndexAny(head, "\r\n")
	if i >= 0 && head[i] == '\r' && !bytes.Contains(head, []byte("\r\n")) {
		return '\r'
	}
	return '\n'
}

type lines struct {
	r      *bufio.Reader
	end    byte
	limit  int
	number int // of the line last returned
	crs    int // how many CRs came between that line and its LF
}

func newLines(r io.Reader, end byte) *lines {
	return &lines{r: bufio.NewReaderSize(r, 64<<10), end: end, limit: MaxRow}
}

// next never returns the start of a line that a failed read cut short, as bufio.Scanner would.
func (l *lines) next() (string, error) {
	var long []byte
	line, err := l.r.ReadSlice(l.end)
	for errors.Is(err, bufio.ErrBufferFull) && len(long) <= l.limit {
		long = append(long, line...)
		line, err = l.r.ReadSlice(l.end)
	}
	if long != nil {
		line = append(long, line...)
	}
	if len(line) > l.limit {
		return "", fmt.Errorf("line %d is longer than the limit of %d MiB", l.number+1, l.limit>>20)
	}
	if err != nil && (len(line) == 0 || !errors.Is(err, io.EOF)) {
		return "", err
	}
	l.number++
	text := bytes.TrimRight(line, "\r\n")
	l.crs = len(bytes.TrimSuffix(line, []byte("\n"))) - len(text)
	// Files joined end to end keep their byte-order marks.
	return strings.TrimPrefix(string(text), "\ufeff"), nil
}
