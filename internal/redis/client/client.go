// Package client sends commands of Heatsink's own to Redis, over a backend's links.
//
// It never sends a command twice. An error says either what Redis answered, as a
// [ServerError], or whether the command may have run, as a [LinkError].
package client

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Client talks RESP2 to one server, as the user in its URL. It is safe for concurrent use.
type Client struct {
	name  string // for errors
	db    int
	link  *backend.Link  // nil if it shares a shard's links
	shard *backend.Shard // nil if it follows the backend
	// user is nil for the one in the URL.
	user *backend.Identity

	mu      sync.Mutex
	backend *backend.Backend
	dial    *backend.Options // nil unless the backend is its own
	closed  bool
}

// New returns a client of a backend's first shard, which it follows through failovers.
func New(name string, b *backend.Backend, db int) *Client {
	return &Client{name: name, db: db, backend: b}
}

// Dial returns a client with a backend of its own. It connects on first use, so
// that a server that is down cannot stop a node from starting.
func Dial(name string, opts backend.Options, db int) *Client {
	return &Client{name: name, db: db, dial: &opts}
}

// OnShard returns a client of one shard among several.
func OnShard(sh *backend.Shard, db int) *Client {
	return &Client{name: "shard " + sh.Name(), db: db, shard: sh}
}

// OnLink returns a client that owns one connection, as WATCH and CLIENT TRACKING need.
// It does not connect again.
func OnLink(name string, l *backend.Link) *Client { return &Client{name: name, link: l} }

// As returns a client that acts for a client of the proxy, so that Redis applies that
// one's ACL. c must come from New.
func (c *Client) As(user backend.Identity) *Client {
	user.Protocol = 2
	return &Client{name: c.name, backend: c.backend, user: &user}
}

// Name is what errors call the server.
func (c *Client) Name() string { return c.name }

// Close refuses further commands, and closes the link or backend that the client owns.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closed = true
	switch {
	case c.link != nil:
		c.link.Close()
	case c.dial != nil && c.backend != nil:
		c.backend.Close()
	}
}

// Do runs a command. Once it is sent, it is awaited whatever becomes of ctx, so
// that the caller knows what it did. An error reply is returned, and is an error too.
func (c *Client) Do(ctx context.Context, args ...any) (resp.Raw, error) {
	return c.one(ctx, nil, args)
}

// Ask is Do for a command that changes nothing. It gives up when ctx ends.
func (c *Client) Ask(ctx context.Context, args ...any) (resp.Raw, error) {
	return c.one(ctx, ctx.Done(), args)
}

// Run sends commands together, awaits them as Do does, and returns a reply for each.
// Its error is never a ServerError: see Check.
func (c *Client) Run(ctx context.Context, p *Pipeline) ([]resp.Raw, error) {
	return c.exchange(ctx, nil, p)
}

// Check returns an error reply to a command as a ServerError, and nil for any other reply.
func (c *Client) Check(command string, reply resp.Raw) error {
	if !reply.IsError() {
		return nil
	}
	return &ServerError{Server: c.name, Command: command, Text: string(reply.Bytes())}
}

func (c *Client) one(ctx context.Context, giveUp <-chan struct{}, args []any) (resp.Raw, error) {
	words := Args{}.And(args...)
	replies, err := c.exchange(ctx, giveUp, new(Pipeline).add(words))
	if err != nil {
		return nil, err
	}
	return replies[0], c.Check(string(words[0]), replies[0])
}

func (c *Client) exchange(ctx context.Context, giveUp <-chan struct{}, p *Pipeline) ([]resp.Raw, error) {
	if err := ctx.Err(); err != nil || p.n == 0 {
		return nil, err
	}
	done := make(backend.Signal, 1)
	r := &backend.Request{Wire: slices.Clip(p.wire), Replies: p.n, Wait: p.Wait, Owner: done}
	r.Wanted, r.Insists = ctx, giveUp == nil
	if err := c.send(ctx, r); err != nil {
		return nil, &LinkError{Server: c.name, Err: err}
	}
	select {
	case <-done:
	case <-giveUp:
		return nil, ctx.Err()
	}
	if r.Cause == backend.Displaced && c.link == nil {
		return c.exchange(ctx, giveUp, p) // It was never sent.
	}
	if r.Outcome != backend.Replied {
		return nil, unanswered(c.name, r)
	}
	replies, rest := make([]resp.Raw, p.n), r.Reply
	for i := range replies {
		replies[i], rest = rest.Cut()
	}
	return replies, nil
}

func (c *Client) send(ctx context.Context, r *backend.Request) error {
	if c.link != nil {
		c.link.SendOrFail(r)
		return nil
	}
	shard := c.shard
	if shard == nil {
		b, err := c.connect(ctx)
		if err != nil {
			return err
		}
		shard = b.Topology().Home()
	}
	if c.user != nil {
		shard.Send(*c.user, backend.Ordinary, r)
		return nil
	}
	shard.Send(shard.Own(2, c.db), backend.Chores, r)
	return nil
}

func (c *Client) connect(ctx context.Context) (b *backend.Backend, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return nil, fmt.Errorf("the client is closed: %w", context.Canceled)
	}
	if c.backend == nil {
		c.backend, err = backend.Open(ctx, *c.dial)
	}
	return c.backend, err
}
