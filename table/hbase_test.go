package table_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestScanResumesAfterALostScannerAndASplit(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	for _, reverse := range []bool{false, true} {
		tab, name := e.create(table.Hash(1))
		rows := numbered(500, 20<<10) // ten pages, of which a scan reads one ahead
		e.ok(tab.Put(t.Context(), rows...))
		var got []string
		for r, err := range tab.Scan(t.Context(), table.Query{Reverse: reverse}) {
			e.ok(err)
			switch got = append(got, text(r)); len(got) {
			case 1:
				e.admin.Reopen(name)
			case 150:
				e.admin.Split(name, []byte("\x00k250"))
			}
		}
		if reverse {
			got = reversed(got)
		}
		e.same("scan", got, texts(rows))
	}
}

func TestWritesFollowASplit(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.create(table.Hash(2))
	rows := numbered(100, 0)
	e.ok(tab.Put(t.Context(), rows[:10]...))
	e.admin.Split(name, []byte("\x00k050"))
	e.ok(tab.Put(t.Context(), rows...))
	e.same("scan", e.read(tab.Scan(t.Context(), table.Query{})), texts(rows))

	e.admin.Disable(name)
	e.fails(tab.Put(t.Context(), rows...), "disabled in HBase")
}

// It freezes the shared server, so it is not parallel.
func TestIncrementWithoutAnAnswerIsNotSentAgain(t *testing.T) {
	e := onHBase(t)
	h := sharedHBase(t)
	patient, name := e.create(table.None())
	e.open(hbasetable.Open(h.URL + "?timeout=500ms"))
	var hasty *table.Table
	testenv.Eventually(t, "a connection", func() (err error) {
		if hasty, err = e.db.Open(t.Context(), name, table.None()); err != nil {
			return err
		}
		return hasty.Put(t.Context(), row("other", "v", "1"))
	})

	h.Freeze()
	_, err := hasty.Increment(t.Context(), []byte("k"), "n", 1)
	h.Resume()
	e.fails(err, "may have been applied", "did not answer within 500ms")
	if strings.Contains(err.Error(), "still failing") {
		t.Fatalf("it was tried again: %v", err)
	}
	sum, err := patient.Increment(t.Context(), []byte("k"), "n", 10)
	if e.ok(err); sum != 10 && sum != 11 {
		t.Fatalf("the sum is %d", sum)
	}
	testenv.Eventually(t, "a new connection", func() error { return hasty.Put(t.Context(), row("other", "v", "2")) })
}

func TestAdoptingATableWithSeveralFamilies(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	name := newName()
	e.admin.Create(name, "info", "stats")
	for _, c := range [][2]string{{"info", ""}, {"info", "name"}, {"info", "stats:odd"}, {"stats", "views"}, {"info", "zone"}} {
		e.admin.Write(name, hfile.Cell{Row: []byte("ann"), Family: []byte(c[0]), Qualifier: []byte(c[1]), Timestamp: 1, Type: hfile.Put, Value: []byte("1")}, 0)
	}
	_, err := e.db.Open(t.Context(), name, table.None())
	e.fails(err, "adopt it first")
	e.fails(e.db.Drop(t.Context(), name), "has not been adopted")
	_, err = e.db.Adopt(t.Context(), name, table.Hash(16))
	e.fails(err, "adopt it with none")
	tab, err := e.db.Adopt(t.Context(), name, table.None())
	e.ok(err)

	cells := func(key string, columns ...string) table.Row {
		r := table.Row{Key: []byte(key)}
		for _, c := range columns {
			r.Cells = append(r.Cells, table.Cell{Column: c, Value: []byte("1")})
		}
		return r
	}
	given := []string{"info:", "info:zone", "zone", "name", "stats:views", "info:stats:odd"}
	e.ok(tab.Put(t.Context(), cells("bob", given...)))
	e.load(tab, cells("cy", given...))
	var want []string
	for _, key := range []string{"ann", "bob", "cy"} {
		want = append(want, text(cells(key, "info:", "info:stats:odd", "name", "stats:views", "zone")))
	}
	e.same("live", e.read(tab.Scan(t.Context(), table.Query{})), want)
	e.same("snapshot", e.read(e.snapshot(name).Scan(t.Context(), table.Query{})), want)
}

func TestHBaseAcceptsOurFiles(t *testing.T) {
	t.Parallel()
	e := onHBase(t)
	tab, name := e.create(table.None())
	rows := numbered(3000, 100)
	for i := range rows {
		rows[i].Key = fmt.Appendf(rows[i].Key, "%0*d", i%300, 0) // index keys with each form of length
	}
	e.load(tab, rows...)
	out := sharedHBase(t).Tool(t, "io.hfile.HFilePrettyPrinter", "-v", "-k", "-m", "-f", e.admin.Files(name)[0])
	if e.fails(errors.New(out), "Scanned kv count -> 3000", "entryCount=3000"); strings.Contains(out, "WARNING, ") {
		t.Error(out)
	}
	for i := 0; i < len(rows); i += 97 { // these go through our index
		got, err := tab.Get(t.Context(), rows[i].Key)
		e.ok(err)
		e.same("get", []string{text(got)}, []string{text(rows[i])})
	}
	e.same("reverse", e.read(tab.Scan(t.Context(), table.Query{Reverse: true})), reversed(texts(rows)))
	e.admin.Split(name, rows[1500].Key)
	e.same("split", e.read(tab.Scan(t.Context(), table.Query{})), texts(rows))
}

func TestHBaseThatIsNotThere(t *testing.T) {
	t.Parallel()
	e := &env{T: t}
	for url, want := range map[string]string{
		"hbase://":                "ZooKeeper's hosts",
		"zk1:2181":                "ZooKeeper's hosts",
		"hbase://a,,b":            "ZooKeeper's hosts",
		"hbase://zk?timeout=soon": `timeout "soon"`,
		"hbase://zk?rootdir=/x":   `option "rootdir"`,
	} {
		_, err := hbasetable.Open(url)
		e.fails(err, want)
	}
	addr := testenv.Addr(t)
	e.open(hbasetable.Open("hbase://" + addr))
	_, err := e.db.Tables(t.Context())
	e.fails(err, "cannot reach ZooKeeper at "+addr)

	for root, want := range map[string]string{"s3a://bucket/hbase": "not supported", t.TempDir(): "?root=", "hdfs://" + addr + "/hbase": "cannot reach HDFS"} {
		e.open(hbasetable.Open("hbase://" + addr + "?root=" + root))
		_, err = e.db.OpenSnapshot(t.Context(), "s")
		e.fails(err, want)
	}

	e.open(hbasetable.Open(sharedHBase(t).URL + "/elsewhere"))
	_, err = e.db.Tables(t.Context())
	e.fails(err, "has no /elsewhere/master")
}
