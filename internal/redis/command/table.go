package command

import (
	"slices"
	"strings"
)

// A Table finds commands by name. Once shared it is only read.
type Table struct {
	byName  map[string]*Info
	unknown *Info
	learned bool
	// listed has the subcommands that servers have named, by command.
	listed map[string][]string
}

// MaxName is the length of the longest name that a table can hold.
const MaxName = 64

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
	var lower [MaxName]byte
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

// Lacks reports whether servers have listed a command's subcommands, and this is not among them.
func (t *Table) Lacks(command, subcommand string) bool {
	listed := t.listed[command]
	return listed != nil && !slices.Contains(listed, command+"|"+subcommand)
}
