package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A conn is the mover's own link to a shard. Between calls it is in database 0. Only one
// goroutine at a time may write through it.
type conn struct {
	name   string
	shard  *backend.Shard
	link   *backend.Link
	client *client.Client
	ctx    context.Context // the link's life
	// guarded is the term for which the link has the signpost under WATCH, or 0.
	guarded int64
	// unguarded means that it has deleted keys with a script, which no WATCH stops.
	unguarded bool
}

const (
	// replyPatience allows for DUMP and RESTORE of a large key.
	replyPatience = 30 * time.Second
	// lastPatience is for a shard that has been silent for a while already.
	lastPatience = 2 * time.Second
)

// dial returns links to the named shards, which last until ctx ends.
func (m *Mover) dial(ctx context.Context, names []string) (map[string]*conn, error) {
	if err := m.lacks(names); err != nil {
		return nil, err
	}
	conns := map[string]*conn{}
	for _, name := range names {
		sh := m.backend.Topology().Named(name)
		conns[name] = newConn(ctx, sh, sh.Open(sh.Own(2, 0)))
	}
	return conns, nil
}

func newConn(ctx context.Context, sh *backend.Shard, link *backend.Link) *conn {
	context.AfterFunc(ctx, link.Close)
	return &conn{name: sh.Name(), shard: sh, link: link, client: client.OnLink("shard "+sh.Name(), link), ctx: ctx}
}

// lacks returns a refusal unless this node has all of the named shards.
func (m *Mover) lacks(names []string) error {
	for _, name := range names {
		if m.backend.Topology().Named(name) == nil {
			return refusef("node %s has no shard %s in its configuration; add it there and send the node SIGHUP",
				m.opts.Name, name)
		}
	}
	return nil
}

// run returns a reply for each command. Its error is the link's, not Redis's.
func (c *conn) run(p *client.Pipeline) (replies []resp.Raw, err error) {
	p.Wait = replyPatience
	err = c.bounded(c.ctx, func(ctx context.Context) (err error) {
		replies, err = c.client.Run(ctx, p)
		return err
	})
	return replies, err
}

// bounded ends an exchange that the shard leaves unanswered, and the link with it. A link by itself
// waits while the host lives, and a mover that waits can neither report nor be ended by force.
func (c *conn) bounded(ctx context.Context, exchange func(context.Context) error) error {
	patience := replyPatience
	if !c.shard.Up() {
		patience = lastPatience
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	limit := time.AfterFunc(patience, func() {
		cancel()
		c.client.Close()
	})
	err := exchange(ctx)
	if !limit.Stop() {
		return fmt.Errorf("shard %s does not answer", c.name)
	}
	return err
}

// in runs commands in a database.
func (c *conn) in(db int, p *client.Pipeline) ([]resp.Raw, error) {
	if db == 0 {
		return c.run(p)
	}
	replies, err := c.run(client.NewPipeline("SELECT", db).Append(p).Add("SELECT", 0))
	if err != nil {
		return nil, err
	}
	return replies[1 : p.Len()+1], c.verdict("SELECT "+strconv.Itoa(db), replies[0])
}

// do runs one command. An error reply is returned, and is an error too.
func (c *conn) do(command string, args ...any) (resp.Raw, error) { return c.doIn(0, command, args...) }

func (c *conn) doIn(db int, command string, args ...any) (resp.Raw, error) {
	replies, err := c.in(db, client.NewPipeline(command, client.Args{}.And(args...)))
	if err != nil {
		return nil, err
	}
	return replies[0], c.verdict(command, replies[0])
}

// forbids runs a harmless command, and reports whether Redis refuses it.
func (c *conn) forbids(command string, args ...any) bool {
	_, err := c.do(command, args...)
	return isRefusal(err)
}

func (c *conn) info(sections ...string) (about client.Info, err error) {
	err = c.bounded(c.ctx, func(ctx context.Context) (err error) {
		about, err = c.client.Info(ctx, sections...)
		return err
	})
	return about, judge(err)
}

// verdict turns an error reply into an error: a refusal, unless it will pass.
func (c *conn) verdict(what string, reply resp.Raw) error { return judge(c.client.Check(what, reply)) }

var errFull = refusef("is full and takes no writes; raise its maxmemory, or delete some keys")

func judge(err error) error {
	reply, replied := errors.AsType[*client.ServerError](err)
	switch {
	case !replied || reply.Passing():
		return err
	case reply.Code() == "OOM":
		return fmt.Errorf("%s %w", reply.Server, errFull)
	}
	return refusef("%s refused %s: %s", reply.Server, reply.Command, reply.Text)
}

var errSignpostBehind = errors.New("has lost its signpost, or is too full to take a new one")

// write runs commands as a transaction, unless the shard's signpost has left the term.
// That is what keeps a mover that was paused from undoing its successor's work.
func (c *conn) write(term int64, db int, p *client.Pipeline) error {
	_, err := c.transact(term, db, p)
	return err
}

// transact is write for a caller that needs the replies.
func (c *conn) transact(term int64, db int, p *client.Pipeline) ([]resp.Raw, error) {
	for {
		replies, err := c.try(term, db, p)
		if !errors.Is(err, errWatchBroken) {
			return replies, err
		}
	}
}

var errWatchBroken = errors.New("a key was not under WATCH, or has changed")

// try is one round of transact. After errWatchBroken nothing was written, and another round may pass.
func (c *conn) try(term int64, db int, p *client.Pipeline) ([]resp.Raw, error) {
	tx := &client.Pipeline{}
	attempt := c.guarded == term
	if attempt {
		tx.Add("MULTI").Add("SELECT", db).Append(p).Add("SELECT", 0).Add("EXEC")
	}
	// The guard for the next transaction rides with this one.
	tx.Add("WATCH", placement.SignpostKey)
	tx.Add("HGET", placement.SignpostKey, backend.RevisionField)
	c.guarded = 0
	replies, err := c.run(tx)
	if err != nil {
		return nil, err
	}
	written := attempt && !replies[tx.Len()-3].IsNull()
	if written {
		replies = append(slices.Collect(replies[tx.Len()-3].Values()), replies...)
	}
	if i := slices.IndexFunc(replies, resp.Raw.IsError); i >= 0 {
		return nil, c.verdict("the mover's writes", replies[i])
	}
	revision, _ := replies[len(replies)-1].Int()
	switch found := placement.Revision(revision).Term(); {
	case found > term:
		return nil, errDeposed
	case found < term:
		return nil, fmt.Errorf("shard %s %w", c.name, errSignpostBehind)
	}
	c.guarded = term
	if !written {
		return nil, errWatchBroken
	}
	return replies[1 : 1+p.Len()], nil
}
