package jobengine

import (
	"context"
	"crypto/sha1"
	_ "embed"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

var (
	//go:embed move.lua
	moveScript string
	//go:embed ops.lua
	opsScript string
)

// words are the arguments of a command.
type words [][]byte

func (w words) and(values ...any) words {
	for _, v := range values {
		switch v := v.(type) {
		case words:
			w = append(w, v...)
		case []byte:
			w = append(w, v)
		case string:
			w = append(w, []byte(v))
		default:
			w = append(w, fmt.Append(nil, v))
		}
	}
	return w
}

// A server is a Redis that the engine works on: the jobs' own, a shell's or the
// separate quarantine.
type server struct {
	name   string // for errors
	db     int
	prefix string
	sha    string
	open   backend.Options // how to connect, if backend is nil

	mu      sync.Mutex
	backend *backend.Backend
	closed  bool
}

func (e *Engine) newServer(name string) *server {
	sum := sha1.Sum([]byte(moveScript + opsScript))
	return &server{name: name, db: e.opts.DB, prefix: e.keys.own, sha: hex.EncodeToString(sum[:])}
}

// shard connects on first use, so that a shell that is down cannot stop a node from starting.
func (s *server) shard(ctx context.Context) (*backend.Shard, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, context.Canceled
	}
	if s.backend == nil {
		b, err := backend.Open(context.WithoutCancel(ctx), s.open)
		if err != nil {
			return nil, err
		}
		s.backend = b
	}
	return s.backend.Topology().Home(), nil
}

func (s *server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend != nil && !s.closed {
		s.backend.Close()
	}
	s.closed = true
}

// do runs a command. Once it is sent, it is awaited whatever becomes of ctx.
func (s *server) do(ctx context.Context, args ...any) (resp.Raw, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	shard, err := s.shard(ctx)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", s.name, err)
	}
	wire := resp.AppendCommand(nil, words{}.and(args...)...)
	reply := shard.Run(shard.Own(2, s.db), &backend.Request{Wire: wire}).Reply
	if err := reply.Err(); err != nil {
		return reply, fmt.Errorf("%s: %w", s.name, err)
	}
	return reply, nil
}

// run runs an operation of ops.lua.
func (s *server) run(ctx context.Context, op string, args ...any) (resp.Raw, error) {
	rest := words{}.and("0", s.prefix, op).and(args...)
	reply, err := s.do(ctx, "EVALSHA", s.sha, rest)
	if reply.IsErrorWith("NOSCRIPT") {
		return s.do(ctx, "EVAL", moveScript+opsScript, rest)
	}
	return reply, err
}

func number(reply resp.Raw, err error) (int, error) {
	n, _ := reply.Int()
	return int(n), err
}

func list(reply resp.Raw, err error) (values words, _ error) {
	for v := range reply.Values() {
		values = append(values, v.Bytes())
	}
	return values, err
}

// scan runs SSCAN, ZSCAN or HSCAN to the end.
func (s *server) scan(ctx context.Context, command, key, pattern string, visit func(page words) error) error {
	for cursor := "0"; ; {
		reply, err := s.do(ctx, command, key, cursor, "MATCH", pattern, "COUNT", 200)
		if err != nil {
			return err
		}
		if page, _ := list(reply.At(1), nil); len(page) > 0 {
			if err := visit(page); err != nil {
				return err
			}
		}
		if cursor = string(reply.At(0).Bytes()); cursor == "0" {
			return nil
		}
	}
}

// A step through a list takes about this much, which costs Redis a millisecond or so.
const (
	firstStep = 32
	stepJobs  = 256
	stepBytes = 256 << 10
)

// nextStep returns how many jobs to ask for after these.
func nextStep(jobs words) int {
	size := 1
	for _, j := range jobs {
		size += len(j)
	}
	return max(1, min(stepJobs, stepBytes*len(jobs)/size))
}

// peek returns the n entries of a list that are next to leave it, in that order.
func (s *server) peek(ctx context.Context, key string, n int) (words, error) {
	entries, err := list(s.do(ctx, "LRANGE", key, -n, -1))
	slices.Reverse(entries)
	return entries, err
}

// walk shows a list page by page, newest first, while visit returns true. Pushes
// meanwhile make it show some entries twice.
func (s *server) walk(ctx context.Context, key string, visit func(page words) bool) error {
	for at, n := 0, firstStep; ; {
		page, err := list(s.do(ctx, "LRANGE", key, at, at+n-1))
		if err != nil || len(page) == 0 || !visit(page) || len(page) < n {
			return err
		}
		at, n = at+n, nextStep(page)
	}
}
