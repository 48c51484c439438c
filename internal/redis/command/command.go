// Package command knows what each Redis command does and where its keys are.
package command

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Flags say how a command must be treated.
type Flags uint16

const (
	// Read commands change nothing, so they may be sent again.
	Read Flags = 1 << iota
	// Write commands may change any key that they name.
	Write
	// Cacheable reads give the same reply until one of their keys changes.
	Cacheable
	// Blocking commands may wait on the server; see Info.Blocks.
	Blocking
	// Script commands run for as long as their author likes.
	Script
	// Sweeping commands may change the reply for keys that they do not name.
	Sweeping
	// Stateful commands change or reveal the state of their connection.
	Stateful
	// Admin commands may stall their connection, or must pass a stalled one.
	Admin
	// Channel marks a command whose "keys" are shard channels: they place the
	// command, but hold no data.
	Channel
	// Unknown marks a name that is not in the table.
	Unknown
	// Personal commands may leave state on their connection that only Redis
	// understands, so the client keeps the link. They are Admin too.
	Personal
	// Everywhere commands have no keys, and must take effect on every shard.
	Everywhere
	// Unplaced commands may touch keys that cannot be found in their arguments.
	Unplaced
)

// Absent describes a name that the server itself does not know, and will refuse.
func Absent() *Info { return &Info{Arity: -1, Flags: Unknown | Admin | Write} }

// Info describes a command, or a subcommand such as "client|list".
type Info struct {
	Name  string // in lower case
	Arity int    // counting the name; negative for a minimum
	Flags Flags
	Reach Reach

	keys finder
	subs map[string]*Info
	leaf bool
	// mayBlock means that nothing says whether it blocks, other than a BLOCK option.
	mayBlock bool
}

// Is reports whether the command has any of the flags.
func (c *Info) Is(f Flags) bool { return c.Flags&f != 0 }

// IsLeaf reports whether the first argument alone names the command.
func (c *Info) IsLeaf() bool { return c.leaf }

// TakesKeys reports whether the command can name a key.
func (c *Info) TakesKeys() bool { return c.keys != nil }

// Accepts reports whether n arguments, counting the name, suit the command.
func (c *Info) Accepts(n int) bool { return n == c.Arity || c.Arity < 0 && n >= -c.Arity }

// AppendKeys appends the positions of the keys in args. For malformed arguments
// it gives those that it can find, and leaves the error to Redis.
func (c *Info) AppendKeys(dst []int, args [][]byte) []int {
	if c.keys == nil {
		return dst
	}
	return c.keys(dst, args)
}

// Forever is the wait of a blocking command that has no timeout.
const Forever = time.Duration(math.MaxInt64 / 2)

// Blocks returns the longest that Redis may hold back the reply, or 0 if it
// answers at once.
func (c *Info) Blocks(args [][]byte) time.Duration {
	if !c.Is(Blocking) || !c.Accepts(len(args)) {
		return 0
	}
	switch at, unit := c.Timeout(args); {
	case at > 0:
		return timeout(args[at], unit)
	case unit > 0, c.mayBlock && blockOption(args, 1) == 0:
		return 0
	}
	return Forever
}

// Timeout returns the position and the unit of a blocking command's timeout. The
// position is 0 if it was left out, and the unit too if the command is not known.
func (c *Info) Timeout(args [][]byte) (at int, unit time.Duration) {
	switch c.Name {
	case "blpop", "brpop", "brpoplpush", "blmove", "bzpopmin", "bzpopmax":
		return len(args) - 1, time.Second
	case "blmovem":
		return 5, time.Second
	case "blmpop", "bzmpop":
		return 1, time.Second
	case "wait", "waitaof":
		return len(args) - 1, time.Millisecond
	case "xread", "xreadgroup":
		block, _ := streamOptions(args)
		return block, time.Millisecond
	case "ts.read":
		return blockOption(args, 3), time.Millisecond
	}
	return 0, 0
}

// blockOption returns the position of a number that follows BLOCK in args[from:], or 0.
func blockOption(args [][]byte, from int) int {
	for i := from + 1; i < len(args); i++ {
		if !resp.Is(args[i-1], "block") {
			continue
		}
		if _, ok := resp.ParseInt(args[i]); ok {
			return i
		}
	}
	return 0
}

func timeout(arg []byte, unit time.Duration) time.Duration {
	n, _ := strconv.ParseFloat(string(arg), 64)
	if d := n * float64(unit); d >= 1 && d < float64(Forever) {
		return time.Duration(d)
	}
	return Forever
}

// SortsByPattern reports whether a SORT reads keys that it does not name, and
// that no {tag} ties to its own.
func (c *Info) SortsByPattern(args [][]byte) bool {
	if c.Name != "sort" && c.Name != "sort_ro" {
		return false
	}
	for i := 2; i+1 < len(args); i++ {
		if resp.Is(args[i], "by") || resp.Is(args[i], "get") {
			i++
			if bytes.IndexByte(args[i], '*') >= 0 && !sameTag(args[1], args[i]) {
				return true
			}
		}
	}
	return false
}

func sameTag(key, pattern []byte) bool {
	fixed, _, _ := bytes.Cut(pattern, []byte("*"))
	t := tag(fixed)
	return len(t) > 0 && bytes.Equal(t, tag(key))
}

func tag(key []byte) []byte {
	_, rest, _ := bytes.Cut(key, []byte("{"))
	if t, _, closed := bytes.Cut(rest, []byte("}")); closed {
		return t
	}
	return nil
}

// HasSubcommands reports whether the command is a subcommand, or is made of them as CONFIG is.
func (c *Info) HasSubcommands() bool {
	switch c.Name {
	case "cluster", "command", "commandlog", "hotkeys", "latency", "pubsub", "slowlog": // The table has none of theirs.
		return true
	}
	return !c.leaf
}
