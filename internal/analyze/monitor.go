package analyze

import (
	"strconv"
	"strings"

	"github.com/heatsink/heatsink/internal/redis/command"
)

// parseMonitor reads a line of Redis's MONITOR, and adds a request for each key:
//
//	1772366400.000123 [0 127.0.0.1:50312] "MGET" "a" "b\xff"
func (in *reading) parseMonitor(line string, add func(entry)) bool {
	stamp, rest, _ := strings.Cut(strings.TrimLeft(line, "+ "), " [")
	_, rest, found := strings.Cut(rest, `] "`)
	at, ok := parseNumber(stamp)
	if !found || !ok {
		return false
	}
	args, ok := unquoteArgs(`"` + strings.TrimRight(rest, " \t"))
	if !ok {
		return false
	}
	info := in.commands.Lookup(args)
	var keys []int
	switch {
	case info.Is(command.Script | command.Channel): // what a script does follows on lines of its own
	case info.Is(command.Unknown) && len(args) > 1: // a module's commands nearly all begin with their key
		keys = []int{1}
	default:
		keys = info.AppendKeys(nil, args)
	}
	for _, i := range keys {
		add(entry{request: request{at: at, access: redisAccess(info)}, keyName: string(args[i])})
	}
	return true
}

// unquoteArgs relies on Redis quoting as Go does.
func unquoteArgs(text string) (args [][]byte, ok bool) {
	for text != "" {
		quoted, err := strconv.QuotedPrefix(text)
		if err != nil {
			return nil, false
		}
		arg, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		args, text = append(args, []byte(arg)), strings.TrimLeft(text[len(quoted):], " \t")
	}
	return args, true
}

func redisAccess(info *command.Info) access {
	switch {
	case info.Is(command.Read):
		return read
	case info.Is(command.Write) && !info.Is(command.Unknown):
		return write
	}
	return unknown
}
