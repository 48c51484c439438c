package jobengine

import (
	"context"
	"embed"
	"math/rand/v2"
	"slices"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

//go:embed *.lua
var luaFiles embed.FS

// Each script is made of files, of which the later ones use what the earlier ones define.
var (
	opsScript     = script("move", "ops")
	divertScript  = script("move", "divert")
	fairScript    = script("move", "deal", "fair")
	takeScript    = script("keep", "take")
	dealingScript = script("keep", "deal", "turn", "take")
	copyScript    = script("keep", "copy")
	reclaimScript = script("keep", "reclaim")
	viewScript    = script("deal", "view")
	watchScript   = script("watch")
)

func script(files ...string) client.Script {
	source := []byte("local call, P = redis.call, ARGV[1]\n") // P begins the engine's own keys.
	for _, name := range files {
		text, _ := luaFiles.ReadFile(name + ".lua") // It is embedded.
		source = append(source, text...)
	}
	return client.NewScript(string(source))
}

// A Redis is one that the engine works on: the jobs' own, a shell's or the separate quarantine.
type Redis struct {
	*client.Client
	// Shell is empty unless it is a shell's.
	Shell string
	DB    int

	prefix string
}

// Own returns the key of something of Heatsink's own.
func (s *Redis) Own(name string) string { return s.prefix + name }

// run runs an operation of ops.lua.
func (s *Redis) run(ctx context.Context, op string, args ...any) (resp.Raw, error) {
	return s.Eval(ctx, opsScript, client.Args{}.And("0", s.prefix, op).And(args...))
}

// ask is run for an operation that moves no job, and so may be given up when ctx ends.
func (s *Redis) ask(ctx context.Context, op string, args ...any) (resp.Raw, error) {
	return s.AskEval(ctx, opsScript, client.Args{}.And("0", s.prefix, op).And(args...))
}

// Members returns the members of a set.
func (s *Redis) Members(ctx context.Context, key string) ([]string, error) {
	return client.Strings(s.Ask(ctx, "SMEMBERS", key))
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

// ScanHash shows each field of a hash, and may show one twice.
func (s *Redis) ScanHash(ctx context.Context, key string, visit func(field, value []byte)) error {
	return s.Scan(ctx, "HSCAN", key, "*", func(page client.Args) error {
		for pair := range slices.Chunk(page, 2) {
			visit(pair[0], pair[1])
		}
		return nil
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

// A sampling is so many pages of a size, from all over a list.
type sampling struct{ pages, size int }

func (s sampling) pagesOf(length int) int { return min(s.pages, (length+s.size-1)/s.size) }

// sample shows each page with its position, and how many jobs each of its own stands for. The last has the oldest jobs.
func (s *Redis) sample(
	ctx context.Context, key string, length int, how sampling, visit func(at int, page client.Args, weight float64),
) error {
	pages := how.pagesOf(length)
	for i := range pages {
		first, end := length*i/pages, length*(i+1)/pages
		n := min(end-first, how.size)
		at := end - n
		if i < pages-1 {
			at -= rand.N(at - first + 1)
		}
		page, err := client.List(s.Ask(ctx, "LRANGE", key, at, at+n-1))
		if err != nil {
			return err
		}
		visit(at, page, float64(end-first)/float64(n))
	}
	return nil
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
