package jobengine

import (
	"context"
	_ "embed"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

var (
	//go:embed move.lua
	moveLua string
	//go:embed ops.lua
	opsLua string
	//go:embed divert.lua
	divertLua string
	//go:embed keep.lua
	keepLua string
	//go:embed take.lua
	takeLua string
	//go:embed copy.lua
	copyLua string
	//go:embed reclaim.lua
	reclaimLua string
)

type scripts struct{ ops, divert, take, copy, reclaim client.Script }

func newScripts() scripts {
	return scripts{
		ops:     client.NewScript(moveLua + opsLua),
		divert:  client.NewScript(moveLua + divertLua),
		take:    client.NewScript(keepLua + takeLua),
		copy:    client.NewScript(keepLua + copyLua),
		reclaim: client.NewScript(keepLua + reclaimLua),
	}
}

// A Redis is one that the engine works on: the jobs' own, a shell's or the separate quarantine.
type Redis struct {
	*client.Client
	// Shell is empty unless it is a shell's.
	Shell string
	DB    int

	prefix string
	ops    client.Script
}

func (e *Engine) newRedis(c *client.Client, shell string, db int) *Redis {
	return &Redis{c, shell, db, e.keys.own, e.scripts.ops}
}

// Own returns the key of something of Heatsink's own.
func (s *Redis) Own(name string) string { return s.prefix + name }

// run runs an operation of ops.lua.
func (s *Redis) run(ctx context.Context, op string, args ...any) (resp.Raw, error) {
	return s.Eval(ctx, s.ops, client.Args{}.And("0", s.prefix, op).And(args...))
}

// ask is run for an operation that moves no job, and so may be given up when ctx ends.
func (s *Redis) ask(ctx context.Context, op string, args ...any) (resp.Raw, error) {
	return s.AskEval(ctx, s.ops, client.Args{}.And("0", s.prefix, op).And(args...))
}

// Members returns the members of a set.
func (s *Redis) Members(ctx context.Context, key string) ([]string, error) {
	members, err := client.List(s.Ask(ctx, "SMEMBERS", key))
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = string(m)
	}
	return names, err
}

// Scan runs SSCAN, ZSCAN or HSCAN to the end.
func (s *Redis) Scan(ctx context.Context, command, key, pattern string, visit func(page client.Args) error) error {
	ask := func(cursor string) (resp.Raw, error) {
		return s.Ask(ctx, command, key, cursor, "MATCH", pattern, "COUNT", 200)
	}
	return client.Scan(ask, func(page client.Args) error {
		if len(page) == 0 {
			return nil
		}
		return visit(page)
	})
}

// A step through a list takes about this much, which costs Redis a millisecond or so.
const (
	firstStep = 32
	stepJobs  = 256
	stepBytes = 256 << 10
)

// nextStep returns how many jobs to ask for after these.
func nextStep(jobs client.Args) int {
	size := 1
	for _, j := range jobs {
		size += len(j)
	}
	return max(1, min(stepJobs, stepBytes*len(jobs)/size))
}

// peek returns the n entries of a list that are next to leave it, in that order.
func (s *Redis) peek(ctx context.Context, key string, n int) (client.Args, error) {
	entries, err := client.List(s.Ask(ctx, "LRANGE", key, -n, -1))
	slices.Reverse(entries)
	return entries, err
}

// walk shows a list page by page, newest first, while visit returns true. Pushes
// meanwhile make it show some entries twice.
func (s *Redis) walk(ctx context.Context, key string, visit func(page client.Args) bool) error {
	for at, n := 0, firstStep; ; {
		page, err := client.List(s.Ask(ctx, "LRANGE", key, at, at+n-1))
		if err != nil || len(page) == 0 || !visit(page) || len(page) < n {
			return err
		}
		at, n = at+n, nextStep(page)
	}
}
