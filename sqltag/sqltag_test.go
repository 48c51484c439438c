package sqltag_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/url"
	"path"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink/sqltag"
	"github.com/heatsink/heatsink/test/testenv"
)

func ExampleTags() {
	tags := sqltag.Tags{Job: "Reports::DailyJob", Tenant: "42"}
	fmt.Println(tags.Comment("SELECT 1"))
	fmt.Println(tags.SessionName())
	// Output:
	// /*job='Reports%3A%3ADailyJob',tenant='42'*/ SELECT 1
	// job:Reports::DailyJob/42
}

func TestMariaDBSeesTheTagsOfEachStatement(t *testing.T) {
	server := testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	for _, interpolate := range []bool{false, true} {
		config := mysql.NewConfig()
		config.User, config.Passwd, config.Addr, config.InterpolateParams = "admin", "secret", server.Addr, interpolate
		connector, err := mysql.NewConnector(config)
		if err != nil {
			t.Fatal(err)
		}
		db := sql.OpenDB(sqltag.Connector(connector))
		defer db.Close()

		const own = "SELECT LEFT(info, LOCATE('SELECT', info) - 1) FROM information_schema.processlist " +
			"WHERE id = CONNECTION_ID()"
		check := func(row *sql.Row, want string) {
			t.Helper()
			var got string
			if err := row.Scan(&got); err != nil || got != want {
				t.Errorf("the server saw %q, want %q: %v", got, want, err)
			}
		}
		tagged := sqltag.With(t.Context(), sqltag.Tags{Job: "Report", Tenant: "*/ '?"})
		const comment = "/*job='Report',tenant='%2A%2F%20%27%3F'*/ "
		check(db.QueryRowContext(tagged, own), comment)
		check(db.QueryRowContext(tagged, own+" AND ? > 0", uint64(1<<63)), comment)
		check(db.QueryRowContext(context.Background(), own), "")

		shared, err := db.PrepareContext(tagged, own+" AND ? > 0")
		if err != nil {
			t.Fatal(err)
		}
		defer shared.Close()
		check(shared.QueryRowContext(tagged, 1), "")
	}
}

func FuzzASessionNameFitsAndMatchesItsJob(f *testing.F) {
	f.Add("ReportJob", "42")
	f.Add(strings.Repeat("Très::", 30), strings.Repeat("t", 44))
	f.Add("a/b", strings.Repeat("t", 45))
	f.Fuzz(func(t *testing.T, job, tenant string) {
		if job == "" || !utf8.ValidString(job) {
			return
		}
		name := sqltag.Tags{Job: job, Tenant: tenant}.SessionName()
		pattern, suffix, _ := strings.Cut(strings.TrimPrefix(name, "job:"), "/")
		whole := strings.TrimPrefix(sqltag.Tags{Job: job}.Comment(""), "/*job='")
		whole = strings.NewReplacer("'*/ ", "", "%3A", ":", "%23", "#").Replace(whole)
		matches, err := path.Match(pattern, whole)
		if len(name) > 63 || !matches || err != nil {
			t.Errorf("%q is too long, or does not match %q: %v", name, whole, err)
		}
		if got, _ := url.PathUnescape(suffix); got != "" && got != tenant {
			t.Errorf("%q names the tenant %q, not %q", name, got, tenant)
		}
	})
}
