package jobengine

import (
	"bytes"
	"math"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A pop is any command that takes elements from a list.
type pop struct {
	from  client.Args
	side  string
	count int64
	// to and toSide are set for a move.
	to     []byte
	toSide string
	// wait is 0 unless it blocks.
	wait time.Duration
	// named and counted say whether its reply has the key, and a list of elements.
	named, counted bool
}

// The sides of a list.
const (
	left  = "LEFT"
	right = "RIGHT"
)

// parsePop reports false for any other command, and for arguments that Redis will refuse.
func parsePop(c *call.Call) (pop, bool) {
	p, args := pop{side: right, count: 1}, c.Args[1:]
	if !c.Cmd.Is(command.Write) || !c.Cmd.Accepts(len(c.Args)) {
		return p, false
	}
	switch c.Cmd.Name {
	case "lpop", "rpop":
		p.from, p.counted = args[:1], len(args) > 1
		if p.counted {
			p.count, _ = resp.ParseInt(args[1])
		}
		if len(args) > 2 {
			return p, false
		}
	case "blpop", "brpop":
		p.from, p.named = args[:len(args)-1], true
	case "rpoplpush", "brpoplpush":
		p.from, p.to, p.toSide = args[:1], args[1], left
	case "lmove", "blmove":
		p.from, p.to, p.side, p.toSide = args[:1], args[1], sideOf(args[2]), sideOf(args[3])
		if p.toSide == "" {
			return p, false
		}
	case "lmpop":
		p = parseMultiPop(args)
	case "blmpop":
		p = parseMultiPop(args[1:])
	default:
		return p, false
	}
	if c.Cmd.Name == "lpop" || c.Cmd.Name == "blpop" {
		p.side = left
	}
	if at, _ := c.Cmd.Timeout(c.Args); at > 0 {
		seconds, err := strconv.ParseFloat(string(c.Args[at]), 64)
		if err != nil || !(seconds >= 0 && seconds < math.MaxInt64/2000) {
			return p, false
		}
		p.wait = c.Cmd.Blocks(c.Args)
	}
	return p, p.side != "" && p.count > 0
}

// parseMultiPop reads NUMKEYS KEY... SIDE [COUNT N].
func parseMultiPop(args [][]byte) pop {
	n, _ := resp.ParseInt(args[0])
	if n < 1 || n > int64(len(args)-2) {
		return pop{}
	}
	p := pop{from: args[1 : 1+n], side: sideOf(args[1+n]), named: true, counted: true}
	switch rest := args[2+n:]; {
	case len(rest) == 0:
		p.count = 1
	case len(rest) == 2 && resp.Is(rest[0], "count"):
		p.count, _ = resp.ParseInt(rest[1])
	}
	return p
}

func sideOf(word []byte) string {
	switch {
	case bytes.EqualFold(word, []byte(left)):
		return left
	case bytes.EqualFold(word, []byte(right)):
		return right
	}
	return ""
}

// reply returns what Redis would for these elements of a key.
func (p pop) reply(key []byte, elements client.Args) (reply resp.Raw) {
	if p.named {
		reply = resp.AppendBulk(resp.AppendArray(nil, 2), key)
	}
	if p.counted {
		return resp.AppendCommand(reply, elements...)
	}
	return resp.AppendBulk(reply, elements[0])
}

// nothing returns what Redis would if there were no element.
func (p pop) nothing(c *call.Call) resp.Raw {
	if p.named || p.counted || p.wait > 0 && !c.InTx {
		return resp.Null(c.Batch.Identity.Protocol, '*')
	}
	return resp.Null(c.Batch.Identity.Protocol, '$')
}
