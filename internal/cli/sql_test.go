package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/mattn/go-shellwords"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// The advice is followed to the letter, for a tenant whose name is no plain word.
func TestLookAndSQLTopLeadToTheCure(t *testing.T) {
	t.Parallel()
	db := testenv.StartPostgres(t).Primary
	node := testenv.StartNode(t, "heatsink", testenv.Settings{
		"stores": testenv.Settings{"main": testenv.Settings{"primary": db.URL}},
	})
	db.Exec("CREATE TABLE orders AS SELECT 1 AS id, '' AS note")
	holder, err := db.DB.Begin()
	if err == nil {
		_, err = holder.Exec("/*job='Sync',tenant='-a%20%27b%1B'*/ UPDATE orders SET note = 'hunter2'")
	}
	if err != nil {
		t.Fatal(err)
	}
	orders := make(chan error, 3)
	for range cap(orders) {
		go func() {
			_, err := db.DB.ExecContext(context.Background(), "/*job='Order'*/ UPDATE orders SET note = 'hunter2'")
			orders <- err
		}()
	}
	db.Await("SELECT count(*) = 3 FROM pg_locks WHERE NOT granted")

	prints := func(want string, args ...string) (out string) {
		t.Helper()
		testenv.Eventually(t, want, func() error {
			var status int
			status, out = runData(t.Context(), nil, args...)
			if status != exitOK || !regexp.MustCompile(want).MatchString(out) {
				return fmt.Errorf("status %d and\n%s", status, out)
			}
			return nil
		})
		if strings.ContainsAny(out, "\x1b") || strings.Contains(out, "hunter2") || strings.Contains(out, "secret") {
			t.Errorf("%q shows too much:\n%s", args, out)
		}
		t.Log(out)
		return out
	}
	var top apiv1.SQLTop
	err = json.Unmarshal([]byte(prints(`"load":4,`, "look", db.URL, "--for", "300ms", "--json")), &top)
	if err != nil || top.Rows[0].Job != "Sync" || top.Rows[0].Query != "UPDATE orders SET note = ?" {
		t.Errorf("got %+v, %v", top, err)
	}
	prints(`blocks 3 others.*\n  SELECT pg_terminate_backend\(\d+\);`, "look", db.URL, "--for", "300ms")

	const cancel = `heatsink (sql rule cancel .*)`
	command := regexp.MustCompile(cancel).FindStringSubmatch(prints(cancel, "sql", "top", "--server", node.URL))[1]
	if want := `--tenant=$'-a\040\047b\033' --idle`; !strings.Contains(command, want) {
		t.Fatalf("%s lacks %s", command, want)
	}
	args, _ := shellwords.Parse(regexp.MustCompile(`--tenant=\S+`).ReplaceAllString(command, "--server "+node.URL))
	args = append(args, "--tenant=-a 'b\x1b")
	prints(`matches 1 session now, and would stop 1\. Nothing was changed`, append(args, "--dry-run")...)
	prints(`^\w+\n$`, args...)
	for range cap(orders) {
		if err := <-orders; err != nil {
			t.Error(err)
		}
	}
	prints(`CANCELLED\n.* idle +1\n`, "sql", "top", "--by", "job", "--server", node.URL)
}

func TestSQLMistakesNameTheirCause(t *testing.T) {
	t.Parallel()
	closed := testenv.Addr(t)
	for line, want := range map[string]string{
		"look db.internal":                                    "must start with",
		"look postgres://" + closed + " --for 0s":             "--for must be above zero",
		"look postgres://a:secret@" + closed + "?sslmode=odd": "sslmode is invalid",
		"look postgres://a:secret@" + closed:                  "connection refused",
		"look mysql://a:secret@" + closed:                     "connection refused",
		"sql top --by class":                                  `"job","tenant","query"`,
		"sql rule cancel --store main":                        "confirm it with --all",
		"sql rule cancel --store main --job A --after 0s":     "after must be",
	} {
		status, out := runData(t.Context(), nil, strings.Fields(line)...)
		if status == exitOK || !strings.Contains(out, want) || strings.Contains(out, "secret") {
			t.Errorf("%s: status %d and %s", line, status, out)
		}
	}
}
