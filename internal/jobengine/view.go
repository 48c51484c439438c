package jobengine

import (
	"context"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// showLanes has view.lua stand in for a command that reads or deletes from a fair queue, so that
// it reaches the jobs in lanes too. It reports whether the call is one.
func (s *stage) showLanes(c *call.Call) bool {
	keys, rest, ok := parseListCommand(c)
	if !ok || !s.dealer.busy() || !slices.ContainsFunc(keys, s.isFair) || !s.Reaches(c.Batch) {
		return false
	}
	args := client.Args{}.And(len(keys), keys, s.keys.own, c.Cmd.Name, rest)
	if s.mayScript(c) {
		c.Rewrite(client.Args{}.And("EVAL", viewScript.Source(), args)...)
		return true
	}
	c.TakeOver(func(ctx context.Context, c *call.Call) (resp.Raw, backend.Outcome) {
		if c.Cmd.Is(command.Write) {
			return answer(s.evalFor(c, viewScript, args))
		}
		// An autoscaler's user may have nothing but this command, so Redis is asked with it.
		reply, outcome := c.Batch.Client.Do(ctx, c.Args...)
		if reply.IsError() {
			return reply, outcome
		}
		reply, err := s.source.AskEval(s.life, viewScript, args)
		if err == nil && reply.IsNull() {
			reply = resp.Null(c.Batch.Identity.Protocol, '$')
		}
		return answer(reply, err)
	})
	return true
}

func (s *stage) isFair(key []byte) bool {
	list, ok := s.lists.QueueOf(key)
	return ok && s.dealer.busyWith(list)
}

// parseListCommand reports false for other commands than view.lua's, and for arguments that Redis will refuse.
func parseListCommand(c *call.Call) (keys, rest client.Args, ok bool) {
	var numbers int
	switch c.Cmd.Name {
	case "del", "unlink":
		return c.Args[1:], nil, true
	case "llen":
	case "lindex", "lrem":
		numbers = 1
	case "lrange":
		numbers = 2
	default:
		return nil, nil, false
	}
	if !c.Cmd.Accepts(len(c.Args)) {
		return nil, nil, false
	}
	for _, arg := range c.Args[2 : 2+numbers] {
		if _, ok := resp.ParseInt(arg); !ok {
			return nil, nil, false
		}
	}
	return c.Args[1:2], c.Args[2:], true
}
