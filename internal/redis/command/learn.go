package command

import (
	"maps"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// The fields of an entry in the reply to COMMAND.
const (
	entryName = iota
	entryArity
	entryFlags
	entryFirstKey
	entryLastKey
	entryKeyStep
	entryCategories
	entryTips
	entryKeySpecs
	entrySubcommands
)

// Learn adds what a reply to COMMAND has and the table lacks: the commands of
// modules and of newer servers. None is taken to be cacheable.
func (t *Table) Learn(reply resp.Raw) {
	for entry := range reply.Values() {
		t.learned = true
		c := describe(entry)
		known := t.byName[c.Name]
		if known == nil {
			t.addWhole(entry)
			continue
		}
		known.widen(c.Arity)
		// A new subcommand without keys is best treated as its siblings are.
		for entry := range entry.At(entrySubcommands).Values() {
			sub := describe(entry)
			t.listed[c.Name] = append(t.listed[c.Name], sub.Name)
			if sub.keys != nil {
				t.add(sub)
			}
		}
	}
}

// Learned reports whether any server has listed its commands.
func (t *Table) Learned() bool { return t.learned }

// With returns a table that also has the command of one entry of COMMAND INFO.
func (t *Table) With(entry resp.Raw) *Table {
	name := describe(entry).Name
	if t.byName[name] != nil || strings.Contains(name, "|") {
		return t
	}
	next := &Table{byName: maps.Clone(t.byName), unknown: t.unknown, learned: t.learned, listed: t.listed}
	next.addWhole(entry)
	return next
}

func (t *Table) addWhole(entry resp.Raw) {
	t.add(describe(entry))
	for sub := range entry.At(entrySubcommands).Values() {
		t.add(describe(sub))
	}
}

// widen lets a command with keys have the options that a newer server has given it.
func (c *Info) widen(arity int) {
	if c.keys != nil && arity < -1 && (c.Arity > 0 || arity > c.Arity) {
		c.Arity = arity
	}
}

func describe(entry resp.Raw) *Info {
	traits := map[string]bool{}
	for _, field := range []int{entryFlags, entryCategories, entryTips} {
		for word := range entry.At(field).Values() {
			traits[string(word.Bytes())] = true
		}
	}
	c := &Info{Name: strings.ToLower(string(entry.At(entryName).Bytes())), Arity: number(entry.At(entryArity))}
	keys, whole := describeKeys(entry, traits["movablekeys"])
	c.keys = keys

	keyless := keys == nil && entry.At(entrySubcommands).At(0) == nil
	data := traits["readonly"] || traits["write"]
	blocks := traits["blocking"] || traits["@blocking"]
	// No flag says that a command leaves state on its connection. One that has no
	// other visible business, like HIMPORT PREPARE, is taken to.
	personal := traits["@connection"] || keyless && !data && !traits["admin"]
	everywhere := keyless && (traits["request_policy:all_shards"] || traits["request_policy:all_nodes"]) &&
		(personal || traits["response_policy:all_succeeded"])
	c.mayBlock = !blocks && traits["module"] && !traits["fast"] // Modules need not declare it.

	for flags, applies := range map[Flags]bool{
		Read:             traits["readonly"],
		Write:            traits["write"],
		Blocking:         blocks || c.mayBlock,
		Script:           traits["script_runner"],
		Admin:            traits["admin"],
		Admin | Personal: personal,
		Everywhere:       everywhere,
		Unplaced:         !whole || keyless && data && !everywhere,
	} {
		if applies {
			c.Flags |= flags
		}
	}
	return c
}

// describeKeys reports whether what it returns finds every key.
func describeKeys(entry resp.Raw, movable bool) (keys finder, whole bool) {
	if first := number(entry.At(entryFirstKey)); first > 0 {
		keys = span(first, number(entry.At(entryLastKey)), max(number(entry.At(entryKeyStep)), 1))
	}
	if !movable {
		return keys, true
	}
	var all finder
	for spec := range entry.At(entryKeySpecs).Values() {
		more := describeSpec(spec)
		if more == nil {
			return keys, false
		}
		all = both(all, more)
	}
	if all == nil {
		return keys, false
	}
	return all, true
}

// describeSpec returns nil for a key specification that cannot find all of its keys.
func describeSpec(spec resp.Raw) finder {
	for flag := range spec.Field("flags").Values() {
		if string(flag.Bytes()) == "incomplete" {
			return nil
		}
	}
	search, find := spec.Field("begin_search").Field("spec"), spec.Field("find_keys").Field("spec")
	index, keyword := number(search.Field("index")), strings.ToLower(string(search.Field("keyword").Bytes()))
	from, step := number(search.Field("startfrom")), max(number(find.Field("keystep")), 1)
	if index <= 0 && keyword == "" || find.Field("keystep") == nil {
		return nil
	}
	counts, count := find.Field("keynumidx") != nil, max(number(find.Field("keynumidx")), 0)
	first := max(number(find.Field("firstkey")), 0)
	last, limit := number(find.Field("lastkey")), max(number(find.Field("limit")), 1)

	return func(dst []int, args [][]byte) []int {
		begin := index
		if keyword != "" {
			begin = after(args, keyword, from)
		}
		switch {
		case begin >= len(args):
			return dst
		case counts:
			return appendCounted(dst, args, begin+count, begin+first, step)
		case last >= 0:
			return appendSpan(dst, args, begin, begin+last, step)
		}
		return appendSpan(dst, args, begin, max(begin+(len(args)-begin)/limit+last, 0), step)
	}
}

// after returns the position that follows a keyword, or len(args). It looks from
// args[from] on, or backwards if from counts from the end.
func after(args [][]byte, keyword string, from int) int {
	step := 1
	if from < 0 {
		from, step = len(args)+from, -1
	}
	for i := max(from, step); i > 0 && i < len(args); i += step {
		if resp.Is(args[i], keyword) {
			return i + 1
		}
	}
	return len(args)
}

func number(r resp.Raw) int {
	n, _ := r.Int()
	return int(n)
}
