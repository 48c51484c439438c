package command

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/test/testenv"
)

// Where COMMAND is forbidden, a command that is not built in is refused.
func TestEveryCommandOfTheServerIsBuiltIn(t *testing.T) {
	theirs, _ := serverTable(t, testenv.StartRedis(t))
	ours := NewTable()
	for name, their := range theirs.byName {
		our := ours.byName[name]
		if our == nil {
			t.Errorf("%s is not built in", name)
			continue
		}
		for subName, sub := range their.subs {
			if sub.keys != nil && our.subs[subName] == nil {
				t.Errorf("%s has keys, and is not built in", sub.Name)
			}
		}
	}
}

// entry writes an entry of COMMAND. Each list has words separated by spaces.
func entry(name string, arity, key int, flags, categories, tips string, subcommands ...[]byte) []byte {
	list := func(b []byte, text string) []byte { return resp.AppendCommand(b, words(text)...) }
	b := resp.AppendInt(resp.AppendBulk(resp.AppendArray(nil, 10), name), int64(arity))
	b = resp.AppendInt(resp.AppendInt(resp.AppendInt(list(b, flags), int64(key)), int64(key)), 1)
	b = list(list(list(b, categories), tips), "")
	return slices.Concat(resp.AppendArray(b, len(subcommands)), slices.Concat(subcommands...))
}

func TestLearnedCommandsAreTreatedByTheirFlags(t *testing.T) {
	entries := [][]byte{
		entry("m.get", 2, 1, "readonly module fast", "", ""),
		entry("m.tail", -2, 1, "readonly module", "", ""),
		entry("m.pop", -2, 1, "write", "@blocking", ""),
		entry("m.search", -2, 0, "readonly module fast", "", ""),
		entry("m.join", -2, 1, "write movablekeys", "", ""),
		entry("m.mode", 2, 0, "admin", "@connection", ""),
		entry("m.wipe", 1, 0, "write", "", "request_policy:all_shards response_policy:all_succeeded"),
		entry("load", -2, 0, "", "", "",
			entry("load|prepare", -3, 0, "", "", "request_policy:all_shards"),
			entry("load|set", -3, 2, "write", "", "")),
		entry("object", -2, 0, "", "", "", entry("object|size", 3, 2, "readonly", "", "")),
		entry("getdel", -2, 1, "write", "", ""),
	}
	table := NewTable()
	table.Learn(slices.Concat(resp.AppendArray(nil, len(entries)), slices.Concat(entries...)))
	for _, c := range []struct {
		line   string
		flags  Flags
		key    string
		blocks time.Duration
	}{
		{"M.GET k", Read, "k", 0},
		{"M.TAIL k", Read | Blocking, "k", 0},
		{"M.TAIL k BLOCK 5", Read | Blocking, "k", Forever},
		{"M.POP k 1", Write | Blocking, "k", Forever},
		{"M.SEARCH q", Read | Unplaced, "", 0},
		{"M.JOIN k other", Write | Unplaced, "k", 0},
		{"M.MODE on", Admin | Personal, "", 0},
		{"M.WIPE", Write | Everywhere, "", 0},
		{"LOAD PREPARE f", Admin | Personal | Everywhere, "", 0},
		{"LOAD SET k f", Write, "k", 0},
		{"OBJECT SIZE k", Read, "k", 0},
		{"GETDEL k NEWOPTION", Write, "k", 0},
	} {
		args := words(c.line)
		got := table.Lookup(args)
		key := append(keysOf(table, c.line), "")[0]
		if got.Flags != c.flags || key != c.key || got.Blocks(args) != c.blocks || !got.Accepts(len(args)) {
			t.Errorf("%s: flags %b, key %q, blocks %v, arity %d", c.line, got.Flags, key, got.Blocks(args), got.Arity)
		}
	}
}

func TestKeysOfNewerCommands(t *testing.T) {
	table := NewTable()
	for line, want := range map[string]string{
		"MSETEX 2 a 1 b 2 EX 9": "a b", "JSON.MGET a b $": "a b", "JSON.MSET a $ 1 b $ 2": "a b",
		"JSON.DEBUG MEMORY a": "a", "CMS.MERGE a 2 b c WEIGHTS 1 2": "a b c", "TS.MADD a 1 2 b 3 4": "a b",
		"TS.CREATERULE a b AGGREGATION avg 5": "a b", "TS.NRANGE 2 a b - +": "a b", "HIMPORT SET a u 1": "a",
		"BLMOVEM a b LEFT LEFT 0 COUNT 2 BULK": "a b", "SUNIONCARD 2 a b APPROX": "a b", "DEBUG OBJECT a": "a",
	} {
		if got := keysOf(table, line); !slices.Equal(got, strings.Fields(want)) {
			t.Errorf("%s: got %q, want %s", line, got, want)
		}
	}
}
