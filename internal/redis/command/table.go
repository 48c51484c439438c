package command

import (
	"strings"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Table finds commands by name. Once shared it is only read.
type Table struct {
	byName  map[string]*Info
	unknown *Info
}

const maxName = 64

// Lookup returns the command or subcommand that args name. It is never nil: a
// stranger is Unknown, and gets the care due to a command that might do anything.
func (t *Table) Lookup(args [][]byte) *Info {
	c := find(t.byName, args[0])
	if c == nil {
		return t.unknown
	}
	if c.subs != nil && len(args) > 1 {
		if sub := find(c.subs, args[1]); sub != nil {
			return sub
		}
	}
	return c
}

func find(m map[string]*Info, name []byte) *Info {
	var lower [maxName]byte
	if len(name) > len(lower) {
		return nil
	}
	for i, c := range name {
		if c-'A' < 26 {
			c += 'a' - 'A'
		}
		lower[i] = c
	}
	return m[string(lower[:len(name)])]
}

// add keeps the first definition of each name.
func (t *Table) add(c *Info) {
	m, name := t.byName, c.Name
	if parent, sub, ok := strings.Cut(name, "|"); ok {
		p := t.byName[parent]
		if p == nil {
			return
		}
		if p.subs == nil {
			p.subs = map[string]*Info{}
		}
		m, name, p.leaf = p.subs, sub, false
	} else {
		c.leaf = true
	}
	if m[name] == nil {
		m[name] = c
	}
}

// Learn adds the commands in a reply to COMMAND that the table lacks: those of
// modules and of newer servers. None is taken to be cacheable.
func (t *Table) Learn(reply resp.Raw) {
	for entry := range reply.Values() {
		c := describe(entry)
		known := t.byName[c.Name] != nil
		t.add(c)
		if !known {
			t.Learn(entry.At(9)) // its subcommands
		}
	}
}

func describe(entry resp.Raw) *Info {
	c := &Info{Name: strings.ToLower(string(entry.At(0).Bytes())), Arity: number(entry.At(1))}
	for flag := range entry.At(2).Values() {
		switch string(flag.Bytes()) {
		case "readonly":
			c.Flags |= Read
		case "write":
			c.Flags |= Write
		case "blocking":
			c.Flags |= Blocking
		case "admin":
			c.Flags |= Admin
		}
	}
	if first := number(entry.At(3)); first > 0 {
		c.keys = span(first, number(entry.At(4)), max(number(entry.At(5)), 1))
	}
	// Of the key specs, only "N keys follow" says more than the three numbers do.
	for spec := range entry.At(8).Values() {
		begin := number(spec.Field("begin_search").Field("spec").Field("index"))
		keys := spec.Field("find_keys").Field("spec")
		if at := keys.Field("keynumidx"); at != nil && begin > 0 {
			more := counted(begin+max(number(at), 0), max(number(keys.Field("keystep")), 1))
			if c.keys != nil {
				more = both(c.keys, more)
			}
			c.keys = more
		}
	}
	return c
}

func number(r resp.Raw) int {
	n, _ := r.Int()
	return int(n)
}
