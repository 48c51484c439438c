package command

import (
	"bytes"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/test/testenv"
)

func words(line string) [][]byte { return bytes.Fields([]byte(line)) }

func keysOf(t *Table, line string) (keys []string) {
	args := words(line)
	for _, at := range t.Lookup(args).AppendKeys(nil, args) {
		keys = append(keys, string(args[at]))
	}
	return keys
}

// serverTable returns only what a real server says.
func serverTable(t *testing.T, redis *testenv.Redis) (*Table, resp.Raw) {
	conn := redis.Dial()
	if err := conn.Send([]string{"COMMAND"}); err != nil {
		t.Fatal(err)
	}
	var in resp.Buffer
	var s resp.Scanner
	for n := 0; n == 0; n, _ = s.Scan(in.Bytes()) {
		if err := in.Fill(conn.Conn); err != nil {
			t.Fatal(err)
		}
	}
	table := &Table{byName: map[string]*Info{}, unknown: NewTable().unknown, listed: map[string][]string{}}
	table.Learn(in.Bytes())
	return table, in.Bytes()
}

func TestBuiltinsAgreeWithTheServer(t *testing.T) {
	theirs, reply := serverTable(t, testenv.StartRedis(t))
	ours, checked := NewTable(), 0
	for entry := range reply.Values() {
		name := strings.ToLower(string(entry.At(0).Bytes()))
		our, their := ours.byName[name], theirs.byName[name]
		if our == nil || !their.IsLeaf() {
			continue
		}
		checked++
		switch {
		case our.Arity != their.Arity && our.Arity != -their.Arity: // Later servers add options.
			t.Errorf("%s: arity %d, want %d", name, our.Arity, their.Arity)
		case their.Is(Write) && (!our.Is(Write) || our.Is(Read)),
			their.Is(Blocking) && !their.mayBlock && !our.Is(Blocking):
			t.Errorf("%s: flags %b, and the server's %b", name, our.Flags, their.Flags)
		case our.Is(Cacheable) && (!their.Is(Read) || bytes.Contains(entry.At(7), []byte("nondeterministic_output\r"))):
			t.Errorf("%s must not be cached", name)
		}
		line := name + " 2 2 2 2 2 2 2"
		if !bytes.Contains(entry.At(2), []byte("movablekeys")) && len(keysOf(ours, line)) != len(keysOf(theirs, line)) {
			t.Errorf("%s: keys %q, want %q", name, keysOf(ours, line), keysOf(theirs, line))
		}
	}
	if checked < 200 {
		t.Errorf("only %d commands were compared", checked)
	}
}

func TestMovableKeys(t *testing.T) {
	redis := testenv.StartRedis(t)
	learned, _ := serverTable(t, redis)
	for line, learnable := range map[string]bool{
		"EVAL s 2 a b c": true, "ZUNIONSTORE d 2 a b WEIGHTS 1 2": true, "BLMPOP 0 2 a b LEFT": true,
		"SINTERCARD 1 a LIMIT 3": true, "object encoding a": true, "BLPOP a b 0": true, "MSET a 1 b 2": true,
		"XREAD COUNT 1 STREAMS a b 0 0": true, "XREADGROUP GROUP g c BLOCK 5 STREAMS a >": true,
		"SORT a BY w_* GET store STORE d": false, "GEORADIUS a 0 0 1 km STOREDIST d": true,
		"MIGRATE h 1 a 0 10": false,
	} {
		var want []string
		for _, r := range redis.Do(append([]string{"COMMAND", "GETKEYS"}, strings.Fields(line)...)...).Elems {
			want = append(want, r.Text)
		}
		if got := keysOf(NewTable(), line); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
		if got := keysOf(learned, line); learnable && !slices.Equal(got, want) {
			t.Errorf("%s, learned: got %q, want %q", line, got, want)
		}
	}
}

func TestBlocks(t *testing.T) {
	table := NewTable()
	for line, want := range map[string]time.Duration{
		"GET a": 0, "BLPOP a 1.5": 1500 * time.Millisecond, "BLPOP a 0": Forever, "BLPOP a 1e300": Forever,
		"BLPOP a":          0,
		"BZMPOP 2 1 a MIN": 2 * time.Second, "WAIT 1 30": 30 * time.Millisecond, "XREAD STREAMS block 0": 0,
		"xread block 7 streams a $": 7 * time.Millisecond, "XREADGROUP GROUP block 5 STREAMS a >": 0,
		"TS.READ block 5": 0, "TS.READ a $ MAX_COUNT 2 BLOCK 9 1": 9 * time.Millisecond,
		"TS.READ a - BLOCK 0 1":                Forever,
		"BLMOVEM a b LEFT LEFT 3 COUNT 2 BULK": 3 * time.Second, "NEW.READ a": 0, "NEW.READ a BLOCK 1": Forever,
	} {
		if args := words(line); table.Lookup(args).Blocks(args) != want {
			t.Errorf("%s: got %v, want %v", line, table.Lookup(args).Blocks(args), want)
		}
	}
}

func TestSortsByPattern(t *testing.T) {
	table := NewTable()
	for line, want := range map[string]bool{
		"SORT a BY nosort GET #": false, "SORT a GET o_*": true, "SORT {t}a BY {t}w_*": false,
		"SORT {t}a BY *{t}": true,
	} {
		if args := words(line); table.Lookup(args).SortsByPattern(args) != want {
			t.Errorf("%s: want %v", line, want)
		}
	}
}

// No arguments, however wrong, may make a key out of nothing.
func FuzzKeys(f *testing.F) {
	table := NewTable()
	for name := range table.byName {
		f.Add(name + " 9 streams keys store")
	}
	f.Fuzz(func(t *testing.T, line string) {
		all := words(line)
		for n := 1; n <= len(all); n++ {
			args := all[:n]
			c := table.Lookup(args)
			c.Blocks(args)
			for _, at := range c.AppendKeys(nil, args) {
				if at < 1 || at >= n {
					t.Fatalf("%q has a key at %d", args, at)
				}
			}
		}
	})
}
