package analyze

import (
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// parseMonitor reads a line of Redis's MONITOR, and adds a request for each key.
func (in *reading) parseMonitor(line string, add func(entry)) bool {
	m, parsed := resp.ParseMonitor(line)
	at, ok := parseNumber(m.Stamp)
	if !parsed || !ok {
		return false
	}
	args, info := m.Args, in.commands.Lookup(m.Args)
	if in.format != "" { // It is not being sniffed.
		in.weighing.add(at, m, info)
	}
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

func redisAccess(info *command.Info) access {
	switch {
	case info.Is(command.Read):
		return read
	case info.Is(command.Write) && !info.Is(command.Unknown):
		return write
	}
	return unknown
}
