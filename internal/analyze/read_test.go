package analyze

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

func (t *Trace) keysInOrder() []string {
	var all []string
	for _, r := range t.requests {
		all = append(all, t.keys[r.key])
	}
	return all
}

// Redis is the judge twice: it writes the log, and says which arguments are keys.
func TestMonitorAgainstRedis(t *testing.T) {
	redis := testenv.StartRedis(t)
	commands := [][]string{{"SET", "a \"b\"\\\n\x00\a\xff é", "v"}}
	for line := range strings.SplitSeq("GET a;MGET a b c;MSET a 1 b 2;DEL a b;HSET h f v;LMOVE l m LEFT RIGHT;RPUSH l x;"+
		"BLPOP l m 1;BITOP OR d a b;OBJECT ENCODING h;MEMORY USAGE h;ZUNIONSTORE d 2 y z WEIGHTS 1 2;ZUNION 2 y z;"+
		"XREAD COUNT 1 STREAMS s t 0 0;PING hello;SELECT 0;PUBLISH news hi;SCAN 0;GET last", ";") {
		commands = append(commands, strings.Fields(line))
	}
	var want []string
	for _, args := range commands {
		named, _ := redis.Try(append([]string{"COMMAND", "GETKEYS"}, args...)...) // an error means none
		for _, key := range named.Elems {
			want = append(want, key.Text)
		}
	}
	want = append(want, "scripted")
	commands = append(commands, []string{"EVAL", "return redis.call('GET', KEYS[1])", "1", "scripted"})

	monitor := redis.Dial()
	log := ""
	record := func(reply testenv.Reply, err error) {
		if err != nil {
			t.Fatal(err)
		}
		log += reply.Text + "\n"
	}
	record(monitor.Do("MONITOR"))
	for _, args := range commands {
		redis.Do(args...)
	}
	for !strings.Contains(log, "lua]") {
		record(monitor.Receive())
	}
	trace := mustRead(t, log+`1772366400.1 [0 127.0.0.1:1] "GET" "cut sh`, Options{Time: "none"})
	if got := trace.keysInOrder(); !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
	if len(trace.notes) != 1 || !strings.Contains(trace.notes[0], "from 1 of") {
		t.Errorf("notes on the line cut short: %q", trace.notes)
	}
}

func TestFormatsGiveTheSameTrace(t *testing.T) {
	for _, log := range []string{
		"time,key\n90,/b\n0,/a\n",
		"Zeit;Path;Timestamp\nx;/b;90,5\nx;/a;0,5\n",
		"time;key\n01.03.2026 12:01:30;/b\n1 Mar 2026 12:00;/a\n",
		"ts,key\n1772366490000,/b\n1772366400000,/a\n",
		"ts,key\n1772366490000000,/b\n1772366400000000,/a\n",
		"Date,Time,URL\n2026-03-02,00:01:00,/b\n2026-03-01,23:59:30,/a\n",
		"time,key\n2026-03-01T12:01:30.000Z,/b\n2026-03-01T13:00:00+01:00,/a\n",
		`{"@timestamp":"2026-03-01 12:01:30","key":"/b"}` + "\n" + `{"@timestamp":"2026-03-01 12:00:00","key":"/a"}`,
		"OK\r\n1772366400.000000 [0 [::1]:50312] \"GET\" \"/a\"\r\n1772366490.000000 [0 unix:/run/r] \"GET\" \"/b\"\r\n",
		`10.0.0.7 - - [01/Mar/2026:12:00:00 +0000] "GET /a?x=1 HTTP/1.1" 200 5` + "\n" +
			`10.0.0.7 - - [01/Mar/2026:12:00:01 +0000] "-" 400 0` + "\n" +
			`shop:443 ::1 - ann [01/Mar/2026:13:01:30 +0100] "POST /b HTTP/2.0" 200 5 "-" "curl/8, like"`,
	} {
		trace := mustRead(t, log, Options{})
		if got := trace.keysInOrder(); !slices.Equal(got, []string{"/a", "/b"}) || trace.span().Round(time.Millisecond) != 90*time.Second {
			t.Errorf("%q: keys %q over %s", log, got, trace.span())
		}
	}
}

func TestColumnsOfJSON(t *testing.T) {
	const log = `{"msg":"started"}
{"id":1,"at":{"ms":2},"request":{"path":"C:\\x64","http.method":"GET"},"args":["acme"]}
{"id":2,"at":{"ms":1},"request":{"path":"/a"},"args":["acme"],"user":"ann"}
`
	trace := mustRead(t, log, Options{Key: "request.path", Time: "at.ms", Tenant: "args.0"})
	if got := trace.keysInOrder(); !slices.Equal(got, []string{"/a", `C:\x64`}) || !slices.Equal(trace.owners, []string{"acme"}) {
		t.Errorf("keys %q of tenants %q", got, trace.owners)
	}
	if got := mustRead(t, log, Options{}).Diagnose(16).Columns; got != (Columns{Key: "id", Client: "user"}) {
		t.Errorf("by itself it chose %+v", got)
	}
}

func TestARowWithNoTimeStaysByItsNeighbour(t *testing.T) {
	trace := mustRead(t, "time,key\n,b\n20,c\n,d\n10,a\n", Options{})
	if got := strings.Join(trace.keysInOrder(), ""); got != "abcd" || trace.span() != 10*time.Second {
		t.Errorf("keys %s over %s", got, trace.span())
	}
}

func TestAnAmbiguousTimeIsNotGuessed(t *testing.T) {
	trace := mustRead(t, "time,key\n02/01/2026 10:00,b\n01/02/2026 10:00,a\n", Options{})
	if got := trace.keysInOrder(); got[0] != "b" || trace.timed || len(trace.notes) != 1 || !strings.Contains(trace.notes[0], `line 2: "02/01/2026 10:00"`) {
		t.Errorf("keys %q, notes %q", got, trace.notes)
	}
}

func TestDayNumbersAreRemarkedOn(t *testing.T) {
	if notes := mustRead(t, "time,key\n46082.5,a\n46082.6,b\n", Options{}).notes; len(notes) != 1 || !strings.Contains(notes[0], "day numbers") {
		t.Errorf("notes %q", notes)
	}
}

func TestRefusals(t *testing.T) {
	const monitor = `1.5 [0 lua] "GET" "a"` + "\n"
	for _, c := range []struct {
		log  string
		opts Options
		want string
	}{
		{"a,b\n1,2\n", Options{}, `line 1 has "a", "b"; name the key column with --key`},
		{"key\n", Options{}, "no request"},
		{`1.5 [0 lua] "PING"`, Options{}, "no request"},
		{"key,n\n,1\n,2\na,3\n", Options{}, "no key could be read from 2 of 3 lines, first line 2"},
		{"key,n\na,1\nb\n", Options{}, "line 3 has 1 of the 2 columns"},
		{"key\na\n", Options{Time: "when"}, `no column is named "when"`},
		{"key\na\n", Options{Tenant: "who"}, `no column is named "who"`},
		{"key\na\n", Options{TenantKey: "t:<tenant>:*"}, "no key matches"},
		{"key\na\n", Options{TenantKey: "t:*"}, "has <tenant> once"},
		{monitor, Options{Tenant: "who"}, "no columns to name"},
	} {
		if _, err := Read(t.Context(), strings.NewReader(c.log), c.opts); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.log, err, c.want)
		}
	}
}

type picture struct {
	Texts []string `xml:"text"`
	Cells []struct {
		X    float64 `xml:"x,attr"`
		Y    float64 `xml:"y,attr"`
		Fill string  `xml:"fill,attr"`
	} `xml:"g>g>rect"`
}

// draw fails unless the picture is well-formed XML.
func draw(t *testing.T, trace *Trace) (p picture) {
	t.Helper()
	var svg bytes.Buffer
	if err := trace.WriteSVG(&svg, trace.Diagnose(16)); err != nil {
		t.Fatal(err)
	}
	if err := xml.Unmarshal(svg.Bytes(), &p); err != nil {
		t.Fatalf("%v in %s", err, &svg)
	}
	return p
}

func TestKeysThatFollowTimeDrawADiagonal(t *testing.T) {
	hottest := 0
	for _, cell := range draw(t, mustRead(t, counting("%06d").log("key"), Options{})).Cells {
		if cell.Fill != colour(1) || cell.Y == 0 {
			continue
		}
		if hottest++; fmt.Sprintf("%.2f", cell.X/plotWidth-cell.Y/plotHeight+1) != "1.00" {
			t.Errorf("a hot cell is off the diagonal: %+v", cell)
		}
	}
	if hottest < 30 {
		t.Errorf("only %d hot cells", hottest)
	}
}

func TestKeysStayTextInThePicture(t *testing.T) {
	log := "key\n" + strings.Repeat("</text><script>&\x1b\n", 20)
	if got := draw(t, mustRead(t, log, Options{})).Texts[0]; !strings.Contains(got, `</text><script>&\x1b takes`) {
		t.Errorf("the headline is %q", got)
	}
}

func FuzzAnyLog(f *testing.F) {
	f.Add("time,tenant,key\n1,a,t:1:x\n9e18,b,\\xff\n")
	f.Add(`1.5 [0 lua] "ZUNIONSTORE" "d" "1" "\xff"` + "\n" + `2 [0 lua] "xread" "streams" "a" "0"`)
	f.Add(`::1 - - [01/Mar/2026:12:00:00 +0000] "GET /a HTTP/1.1" 200 5`)
	f.Fuzz(func(t *testing.T, log string) {
		trace, err := Read(t.Context(), strings.NewReader(log), Options{})
		if err != nil {
			return
		}
		if _, err := json.Marshal(trace.Diagnose(16)); err != nil { // as for a NaN
			t.Error(err)
		}
		draw(t, trace)
	})
}
