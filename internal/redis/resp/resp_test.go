package resp

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/heatsink/heatsink/test/testenv"
)

// parseAll feeds input to a parser in pieces, and describes what it found.
func parseAll(input []byte, piece int) (found []string) {
	var p Parser
	for at, have := 0, 0; have < len(input); {
		have = min(have+piece, len(input))
		for at < have {
			args, n, err := p.Parse(input[at:have], nil)
			if err != nil {
				return append(found, err.Error())
			}
			if n == 0 {
				break
			}
			at += n
			if len(args) > 0 {
				found = append(found, fmt.Sprintf("%q", args))
			}
		}
	}
	return found
}

var requests = []struct{ input, want string }{
	{"*2\r\n$4\r\nECHO\r\n$0\r\n\r\n", `["ECHO" ""]`},
	{"*2\r\n$4\r\nECHO\r\n$4\r\na\r\nb\r\n", `["ECHO" "a\r\nb"]`},
	{"\r\n*0\r\n*-1\r\n\nECHO   x\n", `["ECHO" "x"]`},
	{`ECHO "a\x41\n\"\xZZ b"` + "\r\n", `["ECHO" "aA\n\"xZZ b"]`},
	{`ECHO 'it\'s\n'` + "\r\n", `["ECHO" "it's\\n"]`},
	{`ECHO a"b c"` + "\r\n", `["ECHO" "ab c"]`},
	{`ECHO ""` + "\r\n", `["ECHO" ""]`},
	{`ECHO "a"b` + "\r\n", "Protocol error: unbalanced quotes in request"},
	{`ECHO "a` + "\r\n", "Protocol error: unbalanced quotes in request"},
	{"*x\r\n", "Protocol error: invalid multibulk length"},
	{"*01\r\n", "Protocol error: invalid multibulk length"},
	{"*2147483648\r\n", "Protocol error: invalid multibulk length"},
	{"*1\r\n$-1\r\n", "Protocol error: invalid bulk length"},
	{"*1\r\n$536870913\r\n", "Protocol error: invalid bulk length"},
	{"*1\r\n:1\r\n", "Protocol error: expected '$', got ':'"},
	{"*1\r\nfoo\r\n", "Protocol error: expected '$', got 'f'"},
	{strings.Repeat("a", 70_000), "Protocol error: too big inline request"},
	{"*" + strings.Repeat("1", 70_000), "Protocol error: too big mbulk count string"},
	{"*1\r\n$" + strings.Repeat("1", 70_000), "Protocol error: too big bulk count string"},
}

func TestParse(t *testing.T) {
	for _, c := range requests {
		for _, piece := range []int{1 + len(c.input)/100, len(c.input)} {
			if got := parseAll([]byte(c.input), piece); !slices.Equal(got, []string{c.want}) {
				t.Errorf("%.40q in pieces of %d: got %q, want %q", c.input, piece, got, c.want)
			}
		}
	}
}

func TestRedisParsesAlike(t *testing.T) {
	redis := testenv.StartRedis(t)
	// Valkey 9 takes the first, and Redis 8 waits for the rest of the second. We follow Redis 7.
	disputed := []string{`ECHO "a"b`, "*1\r\n$111"}
	seven := strings.Contains(redis.Do("INFO", "server").Text, "redis_version:7.0.")
	for _, c := range requests {
		begins := func(start string) bool { return strings.HasPrefix(c.input, start) }
		if !seven && slices.ContainsFunc(disputed, begins) {
			continue
		}
		conn := redis.Dial()
		if _, err := io.WriteString(conn, c.input); err != nil {
			t.Fatal(err)
		}
		reply, err := conn.Receive()
		got := fmt.Sprintf("%q", []string{"ECHO", reply.Text})
		if reply.IsError() {
			got = strings.TrimPrefix(reply.Text, "ERR ")
		}
		if err != nil || got != c.want {
			t.Errorf("%.40q: Redis says %q, %v; we say %q", c.input, got, err, c.want)
		}
	}
}

func TestGuestLimits(t *testing.T) {
	for input, want := range map[string]error{
		"*11\r\n": ErrGuestArgs, "*10\r\n": nil, "*1\r\n$16385\r\n": ErrGuestBulk, "*1\r\n$16384\r\n": nil,
	} {
		_, _, err := (&Parser{Guest: true}).Parse([]byte(input), nil)
		if err != want { //nolint:errorlint // Never wrapped.
			t.Errorf("%q: got %v, want %v", input, err, want)
		}
	}
}

// What is found must not depend on how the input arrives, and must survive encoding.
func FuzzParse(f *testing.F) {
	for _, c := range requests {
		f.Add([]byte(c.input[:min(len(c.input), 100)]), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, piece uint8) {
		whole, pieces := parseAll(input, len(input)), parseAll(input, int(piece)+1)
		if !slices.Equal(whole, pieces) {
			t.Fatalf("whole: %q; in pieces: %q", whole, pieces)
		}
		args, n, _ := new(Parser).Parse(input, nil)
		if len(args) == 0 {
			return
		}
		wire := AppendCommand(nil, args...)
		if !IsInline(input) && !bytes.Equal(wire, input[:n]) {
			t.Fatalf("%q would reach a shared link, and is not what %q encodes to", input[:n], args)
		}
		if again := parseAll(wire, len(wire)); !slices.Equal(again, whole[:1]) {
			t.Fatalf("%q came back as %q", whole[0], again)
		}
	})
}

var replies = []string{
	"+OK\r\n", "-x\r\n", ":-12\r\n", "$-1\r\n", "*-1\r\n", "_\r\n", "$0\r\n\r\n", "$4\r\n\r\n\r\n\r\n", ",inf\r\n",
	"#t\r\n",
	"(123456789012345678901234567890\r\n", "=7\r\ntxt:abc\r\n", "!3\r\nERR\r\n", "*0\r\n", "~1\r\n:1\r\n",
	"*2\r\n*1\r\n*0\r\n%1\r\n+k\r\n$1\r\nv\r\n", ">2\r\n+invalidate\r\n_\r\n", "|1\r\n+ttl\r\n:1\r\n+value\r\n",
}

func TestScanFindsEachReplyByteByByte(t *testing.T) {
	var in Buffer
	var s Scanner
	var got []string
	for stream := iotest.OneByteReader(strings.NewReader(strings.Join(replies, ""))); in.Fill(stream) == nil; {
		n, err := s.Scan(in.Bytes())
		if err != nil {
			t.Fatal(err)
		}
		if n > 0 {
			got = append(got, string(in.Bytes()[:n]))
			in.Use(n)
		}
	}
	if !slices.Equal(got, replies) {
		t.Errorf("got %q", got)
	}
}

func FuzzScan(f *testing.F) {
	for _, r := range replies {
		f.Add([]byte(r), uint8(1))
	}
	f.Fuzz(func(t *testing.T, input []byte, split uint8) {
		want, wantErr := new(Scanner).Scan(input)
		var s Scanner
		got, err := s.Scan(input[:min(int(split), len(input))])
		if got == 0 && err == nil {
			got, err = s.Scan(input)
		}
		if got != want || (err == nil) != (wantErr == nil) || got > len(input) {
			t.Fatalf("whole: %d, %v; in two pieces: %d, %v", want, wantErr, got, err)
		}
		r := Raw(input)
		if inside := len(r.Bytes()) + len(r.At(1)) + len(r.Field("k")); inside > 2*len(input) {
			t.Fatalf("found %d bytes inside %q", inside, input)
		}
	})
}

func FuzzParseInt(f *testing.F) {
	for _, s := range []string{"0", "-0", "+1", "01", "9223372036854775807", "9223372036854775808",
		"-9223372036854775808"} {
		f.Add(s)
	}
	f.Fuzz(func(t *testing.T, s string) {
		want, err := strconv.ParseInt(s, 10, 64)
		canonical := err == nil && strconv.FormatInt(want, 10) == s
		if got, ok := ParseInt([]byte(s)); ok != canonical || ok && got != want {
			t.Fatalf("%q: got %d, %v", s, got, ok)
		}
	})
}

func TestErrorsCannotForgeReplies(t *testing.T) {
	if got := string(Errorf("ERR '%s'", "a\r\n+OK")); got != "-ERR 'a  +OK'\r\n" {
		t.Errorf("got %q", got)
	}
}

func TestBufferShrinksAfterALongMessage(t *testing.T) {
	var in Buffer
	for long := strings.NewReader(strings.Repeat("x", 8<<20)); in.Fill(long) == nil; {
	}
	if len(in.Bytes()) != 8<<20 {
		t.Fatalf("holds %d bytes", len(in.Bytes()))
	}
	in.Use(8<<20 - 1)
	if err := in.Fill(strings.NewReader("y")); err != nil || string(in.Bytes()) != "xy" || len(in.buf) > busyBuffer {
		t.Errorf("holds %q in %d bytes, %v", in.Bytes(), len(in.buf), err)
	}
}
