package hfile

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/table/internal/wire"
	"github.com/heatsink/heatsink/test/testenv"
)

func open(data []byte) (*Reader, error) { return Open(bytes.NewReader(data), int64(len(data))) }

// read returns up to limit cells from a row on; all of them if limit is 0.
func read(data, from []byte, limit int) (cells []Cell, err error) {
	r, err := open(data)
	if err != nil {
		return nil, err
	}
	s, err := r.Scan(from)
	for more := err == nil; more && (limit == 0 || len(cells) < limit); {
		var c Cell
		if more, err = s.Next(&c); more {
			cells = append(cells, c)
		}
	}
	return cells, err
}

func must[V any](v V, err error) V {
	if err != nil {
		panic(err)
	}
	return v
}

// samples are files that HBase 2.6.4 flushed, with markers, tags, blooms and deep indexes.
func samples(t testing.TB) map[string][]byte {
	files := map[string][]byte{}
	for _, path := range must(filepath.Glob("testdata/*.hfile")) {
		files[path] = must(os.ReadFile(path))
	}
	if len(files) != 5 {
		t.Fatalf("%d samples", len(files))
	}
	return files
}

// checkSeeks checks the index against a full read, forwards and backwards.
func checkSeeks(t *testing.T, data []byte, cells []Cell) {
	t.Helper()
	for i := 0; i < len(cells); i += 1 + len(cells)/20 {
		row := cells[i].Row
		first := slices.IndexFunc(cells, func(c Cell) bool { return bytes.Equal(c.Row, row) })
		if got := must(read(data, row, 1)); !reflect.DeepEqual(got, cells[first:first+1]) {
			t.Fatalf("seeking %q gave %+v", row, got)
		}
	}
	r := must(open(data))
	var row []byte
	for {
		before := must(r.RowBefore(row, 50))
		if before == nil {
			break
		}
		row = before
	}
	if len(cells) > 0 && (row == nil || bytes.Compare(row, cells[0].Row) > 0) {
		t.Fatalf("stepping back ended at %q, above the first row", row)
	}
}

func TestFilesFromHBase(t *testing.T) {
	for name, data := range samples(t) {
		cells := must(read(data, nil, 0))
		family := strings.TrimSuffix(filepath.Base(name), ".hfile")
		if len(cells) < 50 || !slices.IsSortedFunc(cells, func(a, b Cell) int { return Compare(&a, &b) }) ||
			slices.ContainsFunc(cells, func(c Cell) bool { return string(c.Family) != family || c.Sequence <= 0 }) {
			t.Errorf("%s: %+v", name, cells)
		}
		checkSeeks(t, data, cells)
	}
}

func TestCorpus(t *testing.T) {
	dir := testenv.Corpus(t, "hfiles")
	for name, want := range map[string]int{
		"2_4_9_16KB_NONE_5000": 5000, "2_4_9_64KB_NONE_5000": 5000, "2_4_9_16KB_GZ_20000": 20000, "2_4_9_512KB_GZ_20000": 20000,
		"2_4_9_16KB_GZ_200_20_non_unique": 4200, "2_4_13_16KB_GZ_20000_fake_first_key": 20000, "2_4_9_no_entry": 0,
		"2_4_13_1KB_GZ_20000_large_keys": 20000, "2_4_13_1KB_GZ_10000_large_keys_deep_index": 10000,
	} {
		t.Run(name, func(t *testing.T) {
			data := must(os.ReadFile(filepath.Join(dir, "hudi_1_0_hbase_"+name+".hfile")))
			cells := must(read(data, nil, 0))
			if len(cells) != want {
				t.Fatalf("%d cells", len(cells))
			}
			for i, c := range cells {
				if strings.HasSuffix(name, "non_unique") {
					i /= 21
				}
				if n := fmt.Sprintf("-%09d", i); !strings.Contains(string(c.Row), n) || !strings.HasPrefix(string(c.Value), "hudi-value"+n) {
					t.Fatalf("cell %d: %q = %q", i, c.Row, c.Value)
				}
			}
			checkSeeks(t, data, cells)
		})
	}
	_, err := open(must(os.ReadFile(must(filepath.Glob(filepath.Join(dir, "hbase_v1_*")))[0])))
	if err == nil || !strings.Contains(err.Error(), "version 1 is not supported") {
		t.Errorf("a version 1 file: %v", err)
	}
}

func write(cells []Cell) ([]byte, error) {
	var out bytes.Buffer
	w := NewWriter(&out, Format{})
	for i := range cells {
		if err := w.Add(&cells[i]); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return out.Bytes(), err
}

func randomCells(n int) []Cell {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	cells := make([]Cell, n)
	for i := range cells {
		cells[i] = Cell{
			Row: fmt.Appendf(nil, "%06d%s", i/3, strings.Repeat("k", i/3%400)), Family: []byte("f"), Qualifier: []byte{byte(i % 3)},
			Timestamp: random.Int64(), Type: Put, Value: make([]byte, random.IntN(1<<random.IntN(min(n, 18)))),
		}
	}
	return cells
}

func TestWrittenFilesReadBack(t *testing.T) {
	for _, n := range []int{1, 2, 1000} {
		want := randomCells(n)
		data := must(write(want))
		if got := must(read(data, nil, 0)); !reflect.DeepEqual(got, want) {
			t.Fatalf("%d cells came back as %d others", n, len(got))
		}
		checkSeeks(t, data, want)
	}
	cells := randomCells(2)
	for _, bad := range [][]Cell{nil, {cells[1], cells[0]}, {cells[0], cells[0]}} {
		if _, err := write(bad); err == nil {
			t.Errorf("wrote %+v", bad)
		}
	}
}

func TestDamageIsAnErrorOrChangesNothing(t *testing.T) {
	files := samples(t)
	files["ours"] = must(write(randomCells(9)))
	for name, data := range files {
		want := must(read(data, nil, 0))
		for size := 0; size < len(data); size += 7 {
			if _, err := read(data[:size], nil, 0); err == nil {
				t.Fatalf("%s was read with %d of its %d bytes", name, size, len(data))
			}
		}
		for at := range data {
			// Each byte of the trailer's fields, which have no checksum, and a sample of the rest.
			if inFields := at >= len(data)-trailerSize && at < len(data)-trailerSize+100; !inFields && at%61 != 0 {
				continue
			}
			for _, bit := range []byte{1, 0x42} {
				data[at] ^= bit
				if got, err := read(data, nil, 0); err == nil && !reflect.DeepEqual(got, want) {
					t.Fatalf("%s with byte %d changed gave %d other cells", name, at, len(got))
				}
				data[at] ^= bit
			}
		}
	}
}

func TestRefusalsNameTheFeature(t *testing.T) {
	for want, field := range map[string]wire.Builder{
		"LZO":        wire.Builder(nil).Uint(trailerCodec, codecLZO),
		"BROTLI":     wire.Builder(nil).Uint(trailerCodec, codecBrotli),
		"encryption": wire.Builder(nil).Bytes(trailerEncryptionKey, []byte("key")),
	} {
		data := must(write(randomCells(1)))
		length := &data[len(data)-trailerSize+len(magicTrailer)]
		copy(data[len(data)-trailerSize+len(magicTrailer)+1+int(*length):], field)
		*length += byte(len(field))
		if _, err := open(data); err == nil || errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), want+" is not supported") {
			t.Errorf("want %s named, got: %v", want, err)
		}
	}
}

func TestBareZstdFrames(t *testing.T) {
	const frame = "\x28\xb5\x2f\xfd\x20\x05\x29\x00\x00hello" // one raw block
	if got, err := unzstd([]byte(frame), 5); err != nil || string(got) != "hello" {
		t.Fatalf("%q, %v", got, err)
	}
}

// withoutChecksums turns off every block's checksum, so that a fuzzer's changes reach the parsers.
func withoutChecksums(data []byte) []byte {
	r := must(open(data))
	data = bytes.Clone(data)
	for offset := int64(0); offset < r.end; offset = must(r.readBlock(offset, nil)).next {
		data[offset+atChecksumType] = checksumNone
	}
	return data
}

func FuzzReader(f *testing.F) {
	for _, data := range samples(f) {
		f.Add(withoutChecksums(data), []byte("r20"))
	}
	f.Add(withoutChecksums(must(write(randomCells(5)))), []byte("000001"))
	f.Fuzz(func(t *testing.T, data, row []byte) {
		r, err := open(data)
		if err != nil {
			return
		}
		if cells, err := read(data, nil, 0); err == nil && uint64(len(cells)) != r.cells {
			t.Fatalf("%d of %d cells, and no error", len(cells), r.cells)
		}
		if cells, _ := read(data, row, 1); len(cells) > 0 && bytes.Compare(cells[0].Row, row) < 0 {
			t.Fatalf("seeking %q gave %q", row, cells[0].Row)
		}
		if before, _ := r.RowBefore(row, 2); before != nil && len(row) > 0 && bytes.Compare(before, row) >= 0 {
			t.Fatalf("%q is not before %q", before, row)
		}
	})
}

// FuzzFastDiff goes straight to the decoder, which is behind a codec in the samples.
func FuzzFastDiff(f *testing.F) {
	r := must(open(samples(f)["testdata/b.hfile"]))
	f.Add(must(r.readPayload(0, magicEncodedData))[6:])
	f.Fuzz(func(t *testing.T, block []byte) {
		var d diffDecoder
		for len(block) > 0 {
			rest, err := d.next(new(Cell), block, r.layout)
			if err != nil {
				return
			}
			if len(rest) >= len(block) {
				t.Fatal("a cell took no bytes")
			}
			block = rest
		}
	})
}
