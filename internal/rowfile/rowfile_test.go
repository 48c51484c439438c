package rowfile

import (
	"bytes"
	"compress/gzip"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/klauspost/compress/zstd"
	"golang.org/x/text/encoding/unicode"
)

// readAll returns a line for each row: its key, then its fields.
func readAll(r io.Reader, key string) ([]string, error) { return readDialect(r, key, "") }

func readDialect(r io.Reader, key, dialect string) ([]string, error) {
	f, err := Open(r)
	if err != nil {
		return nil, err
	}
	f.Dialect = dialect
	rows, err := f.Rows(key)
	if err != nil {
		return nil, err
	}
	var all []string
	for {
		row, err := rows.Next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, err
		}
		all = append(all, fmt.Sprintf("%s %v", row.Key, row.Fields))
	}
}

func gzipped(text string) string {
	var b bytes.Buffer
	w := gzip.NewWriter(&b)
	_, _ = io.WriteString(w, text) // a buffer takes every write
	_ = w.Close()
	return b.String()
}

const clean = "id,name,zip\n007,\"Zoë, Jr.\",01234\n738529527931269425,\"5\"\" nail\",\n"

func zstandard(text string) string { return string(zstd.EncodeTo(nil, []byte(text))) }

// bzipped is clean, from bzip2. Go has no writer for it.
const bzipped = "\x42\x5a\x68\x39\x31\x41\x59\x26\x53\x59\x40\x59\x8c\x95\x00\x00\x1a\x5f\x94\x00\x10\x50\x05\x7f" +
	"\xe0\x00\x10\x00\x10\x26\x27\xd0\x10\x00\x08\x08\x00\x20\x00\x54\x50\x00\x00\x00\x01\xaa\x3c\x24" +
	"\xc9\xea\x64\x0f\x53\x40\xd1\xde\x2a\x14\x35\x62\x81\x2c\xb9\x9f\x15\xf7\x28\xd0\x6b\xa5\x2f\x60" +
	"\xfb\x4e\x07\x34\x27\x29\x31\x43\x07\x37\x97\x83\x5b\x56\xfa\x51\xa2\x7c\x2f\x09\xef\x7c\x5d\xc9" +
	"\x14\xe1\x42\x41\x01\x66\x32\x54"

func TestFilesAsSavedGiveTheSameRows(t *testing.T) {
	want := []string{"007 [{name Zoë, Jr.} {zip 01234}]", `738529527931269425 [{name 5" nail} {zip }]`}
	tabs := "id\tname\tzip\n007\tZoë, Jr.\t01234\n738529527931269425\t5\" nail\t\n"
	semicolons := strings.ReplaceAll(tabs, "\t", ";")
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(tabs)
	if err != nil {
		t.Fatal(err)
	}
	header, body, _ := strings.Cut(clean, "\n")
	for name, text := range map[string]string{
		"clean":               clean,
		"BOM and CRLF":        "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                  strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline":    strings.TrimSuffix(clean, "\n"),
		"tabs":                tabs,
		"semicolons":          semicolons,
		"bars":                strings.ReplaceAll(tabs, "\t", "|"),
		"Unicode text":        utf16,
		"separator line":      "sep=;\n" + semicolons,
		"gzip":                gzipped(clean),
		"gzip in two members": gzipped(clean[:20]) + gzipped(clean[20:]),
		"zstd":                zstandard(clean[:20]) + zstandard(clean[20:]),
		"bzip2":               bzipped,
		"pandas":              ",id,name,zip\n0,007,\"Zoë, Jr.\",01234\n1,738529527931269425,\"5\"\" nail\",\n",
		"R's write.csv":       `"","id","name","zip"` + "\n" + `"1","007","Zoë, Jr.","01234"` + "\n" + `"2","738529527931269425","5"" nail",""`,
		"Excel's tabs":        "id\tname\tzip\r\n007\t\"Zoë, Jr.\"\t01234\r\n738529527931269425\t\"5\"\" nail\"\t\r\n",
		"underlined":          header + "\n--,----,---\n" + body,
		"sqlcmd -W":           strings.Replace(semicolons, "\n", "\n--;----;---\n", 1) + "\n(2 rows affected)\n",
		"sqlcmd": "id                ;name    ;zip  \n------------------;--------;-----\n" +
			"               007;Zoë, Jr.;01234\n738529527931269425;5\" nail ;     \n\n(2 rows affected)\n",
		"Markdown":                   "| id | name | zip |\n|---|:---|---|\n| 007 | Zoë, Jr. | 01234 |\n| 738529527931269425 | 5\" nail | |\n",
		"empty rows":                 "\n,,\n" + header + "\n  \n" + body + ",,\n\n",
		"title":                      "Customers,,\nExported by,Ann\n\n" + clean,
		"title with other commas":    "Customers, all, by id, March\n" + semicolons,
		"title that names the key":   "Sorted by,id\n" + clean,
		"title wider than the table": "Customers, all, by town, March\n" + clean,
		"title that is the key":      "ID\n" + semicolons,
		"empty columns":              ",id,name,,zip,\n,007,\"Zoë, Jr.\",,01234,\n,738529527931269425,5\" nail,,,\n",
		"typed with spaces":          "ID , name, zip\n007 , \"Zoë, Jr.\" , 01234\n738529527931269425, 5\" nail, \n",
		"joined exports":             strings.Replace(clean, "\n7", "\n\ufeff"+header+"\n7", 1),
		"JSON Lines": `{"id":"007","name":"Zo\u00eb, Jr.","zip":"01234","gone":null}` + "\r\n\n" +
			`{"name":"5\" nail","id":738529527931269425,"zip":""}`,
	} {
		if got, err := readAll(strings.NewReader(text), "id"); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestValuesStayAsWritten(t *testing.T) {
	for text, want := range map[string]string{
		"key,v\na, padded \n":                                      "a [{v  padded }]",
		"key,v\r\na,\"two\r\n\r\nlines\"\r\n":                      "a [{v two\n\nlines}]",
		"key,v\na,\"two\r\nlines\"\n":                              "a [{v two\r\nlines}]",
		"key,v\n-,-\n":                                             "- [{v -}]",
		",key\n2026-03-01,a\n,key\n":                               "a [{index 2026-03-01}]",
		"key,v\nC:\\x64,\"\\N\"\n":                                 `C:\x64 [{v \N}]`,
		`{"key":"\\x41","cells":{"a":"\\x41"}}`:                    `\x41 [{a \x41}]`,
		`{"cells":{"\\x61":"\\x41"},"escaped":true,"key":"\\x41"}`: "A [{a A}]",
		"key;v\na;1,50\n":                                          "a [{v 1,50}]",
		"Key,key\nb,a\n":                                           "a [{Key b}]",
		"key\nkey\n":                                               "key []",
		`{"key":"a","n":1.50,"ok":true,"o":{"x":[1e3]}}`:           `a [{n 1.50} {ok true} {o {"x":[1e3]}}]`,
		`{"key":"a","cells":{"name":"Ann"}}`:                       "a [{name Ann}]",
	} {
		if got, err := readAll(strings.NewReader(text), "key"); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestASeparatorMayEndRowsThatRCannotHaveWritten(t *testing.T) {
	for _, text := range []string{"id,a,\n1,x,\n2,y,\n", "id,a\n1,x,\n2,y\n", "id,a\n1,\"x\",\n2,y,\n", "id,a\n1,x,,\n2,y,,\n"} {
		if got, err := readAll(strings.NewReader(text), "id"); err != nil || !slices.Equal(got, []string{"1 [{a x}]", "2 [{a y}]"}) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}

func TestTheUnnamedFirstColumnCanBeTheKey(t *testing.T) {
	for text, want := range map[string]string{
		",v\nann,x\n":            "ann [{v x}]",
		",v\n17,x\n":             "17 [{v x}]",
		`"","v"` + "\n\"a\",1\n": "a [{v 1}]",
		",index,v\n0,a,x\n":      "a [{v x}]",
		",Title\nindex,v\na,x\n": "a [{v x}]",
	} {
		if got, err := readAll(strings.NewReader(text), "index"); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	if got, err := readAll(strings.NewReader("a,,b\n1,2,3\n"), "index"); err == nil {
		t.Errorf("another column with no name was taken: %q", got)
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	zipped := gzipped(clean)
	for _, c := range [][2]string{
		{" \n", "the file is empty"},
		{",,\n", `no column is named "id"`},
		{"Report\nuser;name\n1;a\n", `no column is named "id"; line 2 has "user", "name"`},
		{"user,kind,n\n1,id,2\n3,b,4\n", `no column is named "id"; line 1`},
		{"id,a,a\n1,2,3\n", `line 1: two columns are named "a"`},
		{"id,a\n1,\"x\ny\"\n2\n", "line 4 has 1 of the 2 columns"},
		{"id,a\n1,x,y\n", "line 2 has 3 columns"},
		{"id,,a\n1,x,y\n", "line 2 has a value in column 2"},
		{"id,a\n1,\"x\n2,y\n", "line 2: a quote is opened and never closed"},
		{"id,a\n1,\"x\n2,\"y\"\n", `line 2: "y\"" follows a closing quote`},
		{"id,a\n1,Zo\xeb\n", "line 2 is not UTF-8"},
		{"i\x00d\x00", "line 1 has a NUL byte"},
		{"// export\n{\"id\": \"a\", \"b\": \"c\"}\n", "line 1 is not one whole JSON object"},
		{"\"id\",\"a\"\n\"1\",\"x\",\"y\"\n", "the header is one name short, as R's write.table"},
		{"\"id\",\"a\"\n\"1\",\"x\",\"\"\n\"2\",\"y\",\n", "the header is one name short, as R's write.table"},
		{"id\ta\nBRCA1\tx\t\nTP53\ty\t\n", "the header is one name short, as R's write.table"},
		{"id,a\n1,x,\n2,y,z\n", "the header is one name short, as R's write.table"},
		{"id,a\n1,x,\n", "end the header with ',' too"},
		{"id,a\n1,x\n2,\\N\n", `line 3: \N is text to a spreadsheet and null to a database`},
		{"id; a\n1; \\N\n", `line 2: \N is text`},
		{"\"id\"\t\"a\"\n\\N\t\"x\"\n", `line 2: \N is text`},
		{"\"id\" \"a\"\n\"1\" \"x\" \"y\"\n", "has only spaces between its names"},
		{",id\n0,a\nx,b\n", "line 3 has a value in column 1"},
		{`{"id":"\ud800"}`, "half of a character"},
		{zstandard(clean)[:30], "the zstd data is cut short"},
		{bzipped[:50], "the bzip2 data is cut short"},
		{"\xfd7zXZ\x00", "compressed with xz"},
		{gzipped("a.csv" + strings.Repeat("\x00", 252) + "ustar\x0000"), "a tar or 7z archive"},
		{"PK\x03\x04", "save the sheet as CSV"},
		{zipped[:5], "cut short or damaged"},
		{zipped[:len(zipped)-3], "cut short or damaged"},
		{"[\n {\"id\": 1}]", "one JSON array"},
		{"{\n \"id\": 1\n}", "line 1 is not one whole JSON object"},
		{"{\"id\":1}\n{\"id\":2,\n", "line 2 is not one whole JSON object"},
		{"{\"id\":1}\n[2]\n", "line 2 is not a JSON object"},
		{`{"id":1,"a":2,"a":3}`, `two members are named "a"`},
		{`{"user":1}`, `no column is named "id"; line 1 has "user"`},
	} {
		if _, err := readAll(strings.NewReader(c[0]), "id"); err == nil || !strings.Contains(err.Error(), c[1]) {
			t.Errorf("%q: got %v, want %q", c[0], err, c[1])
		}
	}
}

// endless repeats its text for ever.
type endless string

func (e endless) Read(p []byte) (int, error) { return copy(p, e), nil }

func TestEndlessRowsAreRefused(t *testing.T) {
	filler := strings.Repeat("x", 4000)
	for _, c := range []struct{ start, repeated, want string }{
		{"id,a\n1,", filler, "line 2 is longer than the limit of 16 MiB"},
		{"id,a\n1,\"", filler + "\n", "line 2: the row runs past the limit"},
		{"id,a\n1" + strings.Repeat(",", maxColumns), "\n" + filler, "line 2 has more than the limit of 65536 columns"},
	} {
		_, err := readAll(io.MultiReader(strings.NewReader(c.start), endless(c.repeated)), "id")
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

// Whatever encoding/csv writes is read back.
func FuzzWrittenCSV(f *testing.F) {
	f.Add("a,b", " \"c\"\n", uint8(1))
	f.Fuzz(func(t *testing.T, key, value string, separator uint8) {
		if !utf8.ValidString(key) || !utf8.ValidString(value) || strings.ContainsAny(key+value, "\r\x00\ufeff") || key == `\N` || value == `\N` {
			t.Skip()
		}
		var b bytes.Buffer
		w := csv.NewWriter(&b)
		w.Comma = rune(separators[int(separator)%len(separators)])
		if err := w.WriteAll([][]string{{"id", "v", "n"}, {key, value, "1"}}); err != nil {
			t.Fatal(err)
		}
		wantRightOrDoubt(t, b.String(), "csv", fmt.Sprintf("%s [{v %s} {n 1}]", key, value))
	})
}

func FuzzAnyFile(f *testing.F) {
	f.Add(clean)
	f.Add("id\tv\n--\t-\n\"a\t\\N\n")
	f.Add(`{"id":"a","cells":{"b":[1]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		rows, _ := readAll(strings.NewReader(text), "id")
		for _, row := range rows {
			if !utf8.ValidString(row) && !strings.Contains(text, "true") { // as in "escaped":true
				t.Errorf("a row is not text: %q", row)
			}
		}
	})
}
