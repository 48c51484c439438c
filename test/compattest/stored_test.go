package compattest

import (
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	_ "github.com/go-sql-driver/mysql"
	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestCountersAndSketchesOpenWhole(t *testing.T) {
	released, current := builds(t)
	for kind, start := range map[string]func(*testing.T) string{
		"sqlite":   func(t *testing.T) string { return filepath.Join(t.TempDir(), "counts.db") },
		"pebble":   func(t *testing.T) string { return t.TempDir() },
		"redis":    func(t *testing.T) string { return testenv.StartRedis(t).Addr },
		"postgres": func(t *testing.T) string { return testenv.StartPostgres(t).Primary.URL },
		"mysql": func(t *testing.T) string {
			at := must(url.Parse(testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary.URL))
			return fmt.Sprintf("%s@tcp(%s)/app", at.User, at.Host)
		},
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			where := start(t)
			// In a rolling upgrade each build adds to what the other has stored.
			for i, writer := range []build{released, current, released} {
				writer.run(t, "app", "add", kind, where)
				n, got := i+1, current.run(t, "app", "read", kind, where)
				contains(t, got, fmt.Sprintf("clicks=%d likes=%d next=%d", 100*n, 3*n, n),
					fmt.Sprintf("IS count=%d sum=%d visitors=%[1]d", 3*n, 6*n),
					fmt.Sprintf("DE count=%d sum=%d", 5000*n, 10000*n))
				equal(t, "what the two builds read", got, released.run(t, "app", "read", kind, where))
			}
		})
	}
}

func TestTablesAndSnapshotsOpenWhole(t *testing.T) {
	released, current := builds(t)
	for kind, start := range map[string]func(*testing.T) string{
		"pebble": func(t *testing.T) string { return filepath.Join(t.TempDir(), "tables") },
		"hbase":  func(t *testing.T) string { return testenv.StartHBase(t, testenv.HBaseOptions{}).URL },
	} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			db, file, rows := start(t), filepath.Join(t.TempDir(), "rows.csv"), "id,name\n"
			for i := range 300 {
				rows += fmt.Sprintf("%03d,name %d\n", i, i)
			}
			if err := os.WriteFile(file, []byte(rows), 0o600); err != nil {
				t.Fatal(err)
			}
			for i, salt := range []string{"hash:4", "hash:4:prefix=2", "mod:4", "random:4", "none"} {
				on := func(b build, line string) string {
					line = strings.ReplaceAll(line, "NAME", "t"+strconv.Itoa(i))
					return b.run(t, "heatsink", append(strings.Fields(line), "--db", db)...)
				}
				on(released, "table create NAME --salt "+salt)
				on(released, "table load NAME "+file+" --key id")
				on(released, "snapshot create NAME-before --table NAME")
				on(released, `table put NAME \xff\x00 name=odd`)
				on(released, "table delete NAME 299")

				for _, read := range []string{"table scan NAME --json",
					"table scan NAME --snapshot NAME-before --json"} {
					got := rowsIn(t, on(current, read))
					equal(t, salt+": rows of "+read, len(got), 300)
					equal(t, salt+": "+read, fmt.Sprint(got), fmt.Sprint(rowsIn(t, on(released, read))))
				}
				contains(t, on(current, "table get NAME 007"), "name 7")
				contains(t, on(current, "table list"), salt)
				on(current, "table put NAME 007 name=changed")
				contains(t, on(released, "table get NAME 007"), "changed")
			}
		})
	}
}

type row struct {
	Key   string
	Cells map[string]string
}

// rowsIn reads the fields of a scan's output that both builds have.
func rowsIn(t *testing.T, output string) (rows []row) {
	for line := range strings.Lines(output) {
		var r row
		if err := json.Unmarshal([]byte(line), &r); err != nil {
			t.Fatal(err)
		}
		rows = append(rows, r)
	}
	return rows
}

// A generator that dies has reserved ten seconds, and no successor may stamp them.
func TestIDStateKeepsItsReservation(t *testing.T) {
	released, current := builds(t)
	for _, order := range [][2]build{{released, current}, {current, released}} {
		dir := t.TempDir()
		first := must(strconv.ParseInt(order[0].run(t, "app", "id", dir), 10, 64))
		second := must(strconv.ParseInt(order[1].run(t, "app", "id", dir), 10, 64))
		if second < first+9000 {
			t.Errorf("%s stamped a time only %d ms after its predecessor's", order[1], second-first)
		}
	}
}
