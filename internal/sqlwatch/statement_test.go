package sqlwatch

import (
	"fmt"
	"strings"
	"testing"
	"unicode/utf8"

	"pgregory.net/rapid"
)

var (
	pgDialect = dialect{postgres: true}
	myDialect = dialect{escapes: true}
)

func TestLiteralsAreStripped(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		dialect  dialect
		in, want string
	}{
		{pgDialect, "SELECT *\n FROM t WHERE a = 'x' AND b=-5.5e3 AND c = $1;", "SELECT * FROM t WHERE a = ? AND b=? AND c = ?"},
		{pgDialect, `SELECT "t"."a" FROM "t" WHERE id IN (1, 2,3) AND ok = TRUE`, `SELECT "t"."a" FROM "t" WHERE id IN (?) AND ok = ?`},
		{pgDialect, "INSERT INTO t VALUES (1, 'it''s'), (2, NULL)", "INSERT INTO t VALUES (?)"},
		{pgDialect, `SELECT 'C:\', 'secret'`, "SELECT ?"},
		{pgDialect, `SELECT E'a\'secret', $$secret$$, $q$ $$ secret$q$, x'ab', U&'secret'`, "SELECT ?, U&?"},
		{pgDialect, "SELECT a/77, 1_000, 0b101, .5, 0xFF FROM t1", "SELECT a/?, .? FROM t1"},
		{pgDialect, "SELECT a/* secret /* secret */ secret */FROM t -- secret", "SELECT a FROM t"},
		{pgDialect, "SELECT a =/* it's */ 'secret', b::int, c->>'secret'", "SELECT a = ?, b::int, c->>?"},
		{pgDialect, `SELECT "t".a/77, "t".b/* secret */ FROM "t"`, `SELECT "t".a/?, "t".b FROM "t"`},
		{myDialect, "SELECT `t`.a/77 FROM `d` . `t` WHERE b = 'secret`' -- '", "SELECT `t`.a/? FROM `d` . `t` WHERE b = ?"},
		{pgDialect, "SELECT $$" + strings.Repeat("secret ", 99) + "$$, " + strings.Repeat("7", 999) + " /*" + strings.Repeat("secret ", 99) + "*/", "SELECT ?"},
		{myDialect, "SELECT 1 #" + strings.Repeat("secret ", 99), "SELECT ?"},
		{pgDialect, "SELECT 'secret", unreadable},
		{pgDialect, `SELECT 'O'secret', 'C:\'`, unreadable},
		{pgDialect, "SELECT $a$secret", unreadable},
		{myDialect, "SELECT `a` FROM t WHERE b LIKE\"secret\" AND c = _utf8'secret'# secret", "SELECT `a` FROM t WHERE b LIKE? AND c = _utf8?"},
		{myDialect, `SELECT 1 FROM t WHERE a = 'O\'secret' AND b = 2`, "SELECT ? FROM t WHERE a = ? AND b = ?"},
		{myDialect, "SELECT a--'\nsecret'", "SELECT a--?"},
		{myDialect, `SELECT a FROM t WHERE b = 'x\' AND c = 'secret'`, "SELECT a FROM t WHERE b = ? AND c = ?"},
		// Either way of reading the backslashes is possible, and each would show what the other hides.
		{myDialect, `SELECT a FROM t WHERE b = 'x\' AND c = ' OR secret -- '`, "SELECT a FROM t WHERE b = …"},
	} {
		got := c.dialect.parse(text{head: c.in}).Query
		if got != c.want {
			t.Errorf("%s\n got %s\nwant %s", c.in, got, c.want)
		}
	}
}

// Whatever the literals hold, however they are quoted, and wherever the server cuts the text.
func TestNoLiteralSurvives(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		d := dialect{postgres: rapid.Bool().Draw(t, "postgres")}
		d.escapes = !d.postgres
		escapes := rapid.Bool().Draw(t, "the session's setting")
		pieces := rapid.SampledFrom([]string{"zq", " zq ", "'", `"`, `\`, "/*", "*/", "--", "#", "$", "`", "\n", "é", "\xff"})
		statement := "SELECT f(a)"
		for range rapid.IntRange(1, 4).Draw(t, "literals") {
			value := strings.Join(rapid.SliceOfN(pieces, 1, 6).Draw(t, "value"), "")
			quote, prefix, escaped := "'", "", escapes
			switch style := rapid.IntRange(0, 2).Draw(t, "style"); {
			case style == 1 && d.postgres:
				prefix, escaped = "E", true
			case style == 1:
				quote = `"`
			case style == 2 && d.postgres:
				statement += " || $t$" + value + "$t$"
				continue
			}
			if escaped {
				value = strings.NewReplacer(`\`, `\\`, quote, `\`+quote).Replace(value)
			} else {
				value = strings.ReplaceAll(value, quote, quote+quote)
			}
			statement += rapid.SampledFrom([]string{" = ", "=", ",", "/* c */"}).Draw(t, "glue") + prefix + quote + value + quote
		}
		end := rapid.OneOf(rapid.Just(len(statement)), rapid.IntRange(1, len(statement))).Draw(t, "end")
		got := d.parse(text{head: statement[:end], cut: end < len(statement)})
		if strings.Contains(fmt.Sprint(got.Who), "z") {
			t.Fatalf("%q gave %q", statement[:end], got.Query)
		}
	})
}

func FuzzParse(f *testing.F) {
	f.Add(`/*job='A%3A%3AB'*/ SELECT E'\'', "a" FROM t WHERE b IN (1,$1) -- x`, true, false)
	f.Fuzz(func(t *testing.T, head string, postgres, cut bool) {
		st := dialect{postgres: postgres, escapes: !postgres}.parse(text{head: head, cut: cut})
		if len(st.Query) > maxQuery+len(" …") || !utf8.ValidString(st.Query+st.Job+st.Tenant+st.App) {
			t.Errorf("%q gave %+v", head, st)
		}
	})
}

// The time for a byte must not grow with the statement.
func BenchmarkLex(b *testing.B) {
	for _, piece := range []string{`'a\',`, "a.", "+", "1+", "<", "@", "$a", "é."} {
		for _, n := range []int{1000, 100_000} {
			b.Run(fmt.Sprint(piece, n), func(b *testing.B) {
				statement := strings.Repeat(piece, n)
				b.SetBytes(int64(len(statement)))
				for b.Loop() {
					pgDialect.lex(statement)
				}
			})
		}
	}
}

func TestAQueryKeepsItsID(t *testing.T) {
	t.Parallel()
	id := func(head string, cut bool) string { return pgDialect.parse(text{head: head, cut: cut}).QueryID }
	want := id("SELECT a FROM t WHERE b IN (1)", false)
	if got := id("/*tenant='7'*/ select a from t where b in ($1, -2, 3);", false); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if id("SELECT a FROM u WHERE b IN (1)", false) == want {
		t.Error("two queries have one ID")
	}
	long := "SELECT a FROM t WHERE b IN (" + strings.Repeat("'abc', ", 20)
	for end := len(long) - 20; end < len(long); end++ {
		if id(long[:end], true) != id(long, true) {
			t.Errorf("another ID when cut at %d", end)
		}
	}
}

func TestTags(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]Who{
		"SELECT 1 /*job='Billing%3A%3ASync',tenant='42'*/":                         {Job: "Billing::Sync", Tenant: "42"},
		"SELECT 1 /*job='Billing%%3A%%3ASync',tenant='a+b%2Bc%25'*/;":              {Job: "Billing::Sync", Tenant: "a b+c%"},
		`SELECT 1 /*tenant='O\'Brien%2C',job='A'*/`:                                {Job: "A", Tenant: "O'Brien,"},
		"/*application:Shop,job:Billing::Sync,tenant:7*/ SELECT 1":                 {Job: "Billing::Sync", Tenant: "7", App: "Shop"},
		"SELECT 1 /* application:Shop,sidekiq_job:Mailer */":                       {Job: "Mailer", App: "Shop"},
		"SELECT 1 /*action='show',application='Shop',controller='orders'*/":        {App: "orders#show"},
		"/*job='A',tenant='1'*/ SELECT 1 /*application='Shop',job='Wrapper'*/":     {Job: "A", Tenant: "1", App: "Shop"},
		"SELECT '/*job=''Innocent''*/', '/*job:Innocent*/' /* see the job: now */": {},
	} {
		for _, d := range []dialect{pgDialect, myDialect} {
			got := d.parse(text{head: in}).Who
			if got.Query, got.QueryID = "", ""; got != want {
				t.Errorf("%s: got %+v, want %+v", in, got, want)
			}
		}
	}
	for in, want := range map[string]Who{
		"job:Billing::Sync/a%2Fb":         {Job: "Billing::Sync", Tenant: "a/b"},
		"sidekiq 6.4 shop [3 of 10 busy]": {App: "sidekiq 6.4 shop"},
	} {
		if got := readName(in); got != want {
			t.Errorf("%s: got %+v, want %+v", in, got, want)
		}
	}
}

func TestWhatIsProtected(t *testing.T) {
	t.Parallel()
	for in, want := range map[string]string{
		"SELECT /*!40001 SQL_NO_CACHE */ * FROM t":                    backup,
		"COPY public.t (a) TO stdout;":                                backup,
		"FLUSH TABLES WITH READ LOCK":                                 backup,
		"select pg_backup_start('x')":                                 backup,
		"/*job='Migrate'*/ SET lock_timeout = 0; ALTER TABLE t ADD b": maintenance,
		"create unique index concurrently i on t (a)":                 maintenance,
		"VACUUM":                     maintenance,
		"ANALYZE":                    maintenance,
		"analyze settings":           maintenance,
		"ANALYZE SELECT * FROM t":    "",
		"insert /* gh-ost */ into t": maintenance,
		"SELECT * FROM pg_logical_slot_get_changes('s', NULL, NULL)": replication,
		"/*heatsink*/ SELECT 1":                    own,
		"/*tenant='gh-ost'*/ SELECT 1":             "",
		"/*job='Export'*/ COPY t TO STDOUT":        "",
		"SELECT * FROM backup WHERE a = 'VACUUM '": "",
	} {
		if got := pgDialect.parse(text{head: in}).protected; got != want {
			t.Errorf("%s: got %q, want %q", in, got, want)
		}
	}
}
