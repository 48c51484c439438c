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

	"golang.org/x/text/encoding/unicode"
)

// readAll returns a line for each row: its key, then its fields.
func readAll(r io.Reader, key string) ([]string, error) {
	f, err := Open(r)
	if err != nil {
		return nil, err
	}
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
		"clean":                      clean,
		"BOM and CRLF":               "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":                         strings.ReplaceAll(clean, "\n", "\r"),
		"no final newline":           strings.TrimSuffix(clean, "\n"),
		"tabs":                       tabs,
		"semicolons":                 semicolons,
		"bars":                       strings.ReplaceAll(tabs, "\t", "|"),
		"Unicode text":               utf16,
		"separator line":             "sep=;\n" + semicolons,
		"gzip":                       gzipped(clean),
		"gzip in two members":        gzipped(clean[:20]) + gzipped(clean[20:]),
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
		"key,v\na, padded \n":                 "a [{v  padded }]",
		"key,v\r\na,\"two\r\n\r\nlines\"\r\n": "a [{v two\n\nlines}]",
		"key;v\na;1,50\n":                     "a [{v 1,50}]",
		"Key,key\nb,a\n":                      "a [{Key b}]",
		"key\nkey\n":                          "key []",
		`{"key":"a","n":1.50,"ok":true,"o":{"x":[1e3]}}`: `a [{n 1.50} {ok true} {o {"x":[1e3]}}]`,
		`{"key":"a","cells":{"name":"Ann"}}`:             "a [{name Ann}]",
	} {
		if got, err := readAll(strings.NewReader(text), "key"); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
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
		if !utf8.ValidString(key) || !utf8.ValidString(value) || strings.ContainsAny(key+value, "\r\x00\ufeff") {
			t.Skip()
		}
		var b bytes.Buffer
		w := csv.NewWriter(&b)
		w.Comma = rune(separators[int(separator)%len(separators)])
		if err := w.WriteAll([][]string{{"id", "v", "n"}, {key, value, "1"}}); err != nil {
			t.Fatal(err)
		}
		want := fmt.Sprintf("%s [{v %s} {n 1}]", key, value)
		if got, err := readAll(&b, "id"); err != nil || !slices.Equal(got, []string{want}) {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	})
}

func FuzzAnyFile(f *testing.F) {
	f.Add(clean)
	f.Add(`{"id":"a","cells":{"b":[1]}}`)
	f.Fuzz(func(t *testing.T, text string) {
		rows, _ := readAll(strings.NewReader(text), "id")
		for _, row := range rows {
			if !utf8.ValidString(row) {
				t.Errorf("a row is not text: %q", row)
			}
		}
	})
}
