package rowfile

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/test/testenv"
)

const doubt = "choose with --dialect"

// wantRightOrDoubt demands the right rows when the dialect is named, and no wrong ones when it is not.
func wantRightOrDoubt(t *testing.T, text, dialect string, want ...string) {
	t.Helper()
	for _, name := range []string{dialect, ""} {
		got, err := readDialect(strings.NewReader(text), "id", name)
		if name == "" && err != nil && strings.Contains(err.Error(), doubt) {
			continue
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("%q as %q: got %q, %v; want %q", text, name, got, err, want)
		}
	}
}

func TestTheFileRulesDialectsOut(t *testing.T) {
	long := strings.Repeat("k\t"+strings.Repeat("x", 1000)+"\n", headSize/1000)
	for rows, want := range map[string]string{
		"a\t\"Weird Al\" Yankovic\n":      `a [{v "Weird Al" Yankovic}]`,
		"a\t\"open\nb\tx\n":               `a [{v "open}]; b [{v x}]`,
		"a\t\"open\nb\tshut\"\nc\t\\N\n":  `a [{v "open}]; b [{v shut"}]; c []`,
		"a\tx\\ty\\\\\nb\t\\N\nc\tNULL\n": "a [{v x\ty\\}]; b []; c [{v NULL}]",
		"C:\\build\\x64\\app.exe\t\\n\n":  `C:\build\x64\app.exe [{v \n}]`,
		"a\t\"two\nlines\"\nb\t\"x\"\n":   "a [{v two\nlines}]; b [{v x}]",
		"a\t\"open\nb\tshut\"\n":          doubt,
		"a\t\"quoted\"\n":                 doubt,
		"a\tC:\\temp\n":                   doubt,
		"a\tNULL\n":                       doubt,
		"a\t\\N\nb\t\\d\n":                doubt,
		"-\t-\n":                          "- [{v -}]",
		"--\t-\na\t\"open\nb\tshut\"\n":   doubt,
		long + "a\t\"open\nb\tshut\"\n":   doubt,
		long + "a\t\\N\n":                 "; a []",
		long + "a\t\\d\nb\t\\N\n":         doubt,
	} {
		all, err := readAll(strings.NewReader("id\tv\n"+rows), "id")
		got := strings.Join(all, "; ")
		if want == doubt && !strings.Contains(fmt.Sprint(err), doubt) || want != doubt && !strings.HasSuffix(got, want) {
			t.Errorf("%q: got %.200q, %v; want %q", strings.TrimPrefix(rows, long), got, err, want)
		}
	}
}

func TestANullBetweenCommas(t *testing.T) {
	wantRightOrDoubt(t, "id,v\na,\\N\n", "postgres", "a []")
	wantRightOrDoubt(t, "id,v\na,\\N\n", "csv", `a [{v \N}]`)
}

func TestAChosenDialectSkipsASeparatorThatEndsEveryRow(t *testing.T) {
	got, err := readDialect(strings.NewReader("id,v\n1,x,\n"), "id", "csv")
	if err != nil || !slices.Equal(got, []string{"1 [{v x}]"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestMySQLLeavesCRsBare(t *testing.T) {
	got, err := readDialect(strings.NewReader("id\tv\na\tx\r\n"), "id", "mysql")
	if err != nil || !slices.Equal(got, []string{"a [{v x\r}]"}) {
		t.Errorf("got %q, %v", got, err)
	}
}

// awkward are values that programs write in different ways. Nil is NULL.
func awkward() []any {
	return []any{
		"plain", `"Weird Al" Yankovic`, `"open`, `shut"`, `"quoted"`, nil, `\N`, "", `C:\build\x64\app.exe`,
		"tab\tline\nreturn\r\nend", "\b\f\v", " é ", `\`,
	}
}

// wantExports has a program export each run of up to three rows, and then all of them.
func wantExports(t *testing.T, db *testenv.SQLServer, insert, dialect string, export func(query string) *exec.Cmd) {
	t.Helper()
	db.Exec("CREATE TABLE t (id int, v text)")
	var want []string
	for i, value := range awkward() {
		if _, err := db.DB.Exec(insert, i, value); err != nil {
			t.Fatal(err)
		}
		want = append(want, fmt.Sprintf("%d [{v %v}]", i, value))
		if value == nil {
			want[i] = fmt.Sprint(i, " []")
		}
	}
	check := func(from, to int) {
		out, err := export(fmt.Sprintf("SELECT * FROM t WHERE id >= %d AND id < %d ORDER BY id", from, to)).Output()
		if err != nil {
			t.Fatal(err)
		}
		wantRightOrDoubt(t, string(out), dialect, want[from:to]...)
	}
	for i := range want {
		check(i, min(i+3, len(want)))
	}
	check(0, len(want))
}

func TestPostgresCopy(t *testing.T) {
	t.Parallel()
	psql, db := testenv.Binary(t, "psql"), testenv.StartPostgres(t).Primary
	wantExports(t, db, "INSERT INTO t VALUES ($1, $2)", "postgres", func(query string) *exec.Cmd {
		return exec.CommandContext(t.Context(), psql, "-X", "-c", "COPY ("+query+") TO STDOUT (HEADER)", db.URL)
	})
}

func TestMySQLBatch(t *testing.T) {
	t.Parallel()
	mysql, db := testenv.Binary(t, "mariadb"), testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	host, port, _ := net.SplitHostPort(db.Addr)
	wantExports(t, db, "INSERT INTO t VALUES (?, ?)", "mysql", func(query string) *exec.Cmd {
		return exec.CommandContext(t.Context(), mysql, "--no-defaults", "--default-character-set=utf8mb4",
			"-h", host, "-P", port, "-uadmin", "-psecret", "-B", "-e", query, "app")
	})
}

func FuzzWrittenByCopy(f *testing.F) {
	f.Add(`"a`, "b\"\t\\")
	escape := strings.NewReplacer(`\`, `\\`, "\t", `\t`, "\n", `\n`, "\r", `\r`).Replace
	f.Fuzz(func(t *testing.T, a, b string) {
		for _, value := range []string{a, b} {
			// A value that is itself quoted for CSV is taken as a sign of CSV.
			if !utf8.ValidString(value) || strings.Contains(value, "\x00") || doubledQuotes.MatchString(escape(value)) {
				t.Skip()
			}
		}
		text := "id\tv\n1\t" + escape(a) + "\n2\t" + escape(b) + "\n"
		wantRightOrDoubt(t, text, "postgres", "1 [{v "+a+"}]", "2 [{v "+b+"}]")
	})
}

func TestCopyEscapesItsSeparator(t *testing.T) {
	for _, separator := range []string{"|", ","} {
		text := strings.ReplaceAll("id|v\n"+`a\|b|\|\\`+"\n"+`c\\|\\\|`+"\n", "|", separator)
		want := []string{"a" + separator + "b [{v " + separator + `\}]`, `c\ [{v \` + separator + "}]"}
		dialect := map[string]string{",": "postgres"}[separator]
		if got, err := readDialect(strings.NewReader(text), "id", dialect); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
	got, err := readAll(strings.NewReader("id|v\n"+`C:\|x`), "id")
	if err != nil || !slices.Equal(got, []string{`C:\ [{v x}]`}) {
		t.Errorf("a plain file: got %q, %v", got, err)
	}
}
