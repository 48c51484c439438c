package mover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A conn is the mover's own link to a shard. Between calls it is in database 0.
type conn struct {
	name  string
	shard *backend.Shard
	link  *backend.Link
	// guarded is the term for which the link has the fence under WATCH, or 0.
	guarded int64
}

// replyPatience allows for DUMP and RESTORE of a large key.
const replyPatience = 30 * time.Second

// dial returns links to the named shards, which last until ctx ends.
func (m *Mover) dial(ctx context.Context, names []string) (map[string]*conn, error) {
	if err := m.lacks(names); err != nil {
		return nil, err
	}
	conns := map[string]*conn{}
	for _, name := range names {
		sh := m.backend.Topology().Named(name)
		conns[name] = &conn{name: name, shard: sh, link: sh.Open(sh.Own(2, 0))}
		context.AfterFunc(ctx, conns[name].link.Close)
	}
	return conns, nil
}

// lacks returns a refusal unless this node has all of the named shards.
func (m *Mover) lacks(names []string) error {
	for _, name := range names {
		if m.backend.Topology().Named(name) == nil {
			return refusef("node %s has no shard %s in its configuration; add it there and restart the node", m.opts.Name, name)
		}
	}
	return nil
}

// A pipeline is commands that are sent together.
type pipeline struct {
	wire []byte
	n    int
}

func (p *pipeline) add(args ...string) {
	p.wire, p.n = resp.AppendCommand(p.wire, args...), p.n+1
}

// run returns a reply for each command. Its error is the link's, not Redis's.
func (c *conn) run(p *pipeline) ([]resp.Raw, error) {
	r := c.link.Run(&backend.Request{Wire: p.wire, Replies: p.n, Wait: replyPatience})
	if r.Outcome != backend.Replied {
		text, _, _ := strings.Cut(strings.TrimPrefix(string(r.Reply.Bytes()), "ERR heatsink: "), "; the command")
		return nil, errors.New(text)
	}
	replies, rest := make([]resp.Raw, p.n), r.Reply
	for i := range replies {
		replies[i], rest = rest.Cut()
	}
	return replies, nil
}

// in runs commands in a database.
func (c *conn) in(db int, p *pipeline) ([]resp.Raw, error) {
	if db == 0 {
		return c.run(p)
	}
	all := &pipeline{wire: slices.Concat(resp.Command("SELECT", strconv.Itoa(db)), p.wire), n: p.n + 1}
	all.add("SELECT", "0")
	replies, err := c.run(all)
	if err != nil {
		return nil, err
	}
	return replies[1 : p.n+1], c.verdict("SELECT "+strconv.Itoa(db), replies[0])
}

// do runs one command. An error reply is returned, and is an error too.
func (c *conn) do(args ...string) (resp.Raw, error) {
	replies, err := c.run(&pipeline{resp.Command(args...), 1})
	if err != nil {
		return nil, err
	}
	return replies[0], c.verdict(args[0], replies[0])
}

// verdict turns an error reply into an error: a refusal, unless it will pass.
func (c *conn) verdict(what string, reply resp.Raw) error {
	switch {
	case !reply.IsError():
		return nil
	case reply.IsErrorWith("LOADING"), reply.IsErrorWith("BUSY "):
		return fmt.Errorf("shard %s: %w", c.name, reply.Err())
	case reply.IsErrorWith("OOM"):
		return &RefusalError{reason: "shard " + c.name + " is full and takes no writes; raise its maxmemory, or delete some keys", full: true}
	}
	return refusef("shard %s refused %s: %s", c.name, what, reply.Bytes())
}

var errFenceBehind = errors.New("has lost its fence, or is too full to take a new one")

// write runs commands as a transaction, unless the shard's fence has left the term.
// That is what keeps a mover that was paused from undoing its successor's work.
func (c *conn) write(term int64, db int, p *pipeline) error {
	_, err := c.transact(term, db, p)
	return err
}

// transact is write for a caller that needs the replies.
func (c *conn) transact(term int64, db int, p *pipeline) ([]resp.Raw, error) {
	for {
		tx := &pipeline{}
		attempt := c.guarded == term
		if attempt {
			tx.add("MULTI")
			tx.add("SELECT", strconv.Itoa(db))
			tx.wire, tx.n = append(tx.wire, p.wire...), tx.n+p.n
			tx.add("SELECT", "0")
			tx.add("EXEC")
		}
		// The guard for the next transaction rides with this one.
		tx.add("WATCH", placement.FenceKey)
		tx.add("HGET", placement.FenceKey, backend.RevisionField)
		c.guarded = 0
		replies, err := c.run(tx)
		if err != nil {
			return nil, err
		}
		written := attempt && !replies[tx.n-3].IsNull()
		if written {
			replies = append(slices.Collect(replies[tx.n-3].Values()), replies...)
		}
		if i := slices.IndexFunc(replies, resp.Raw.IsError); i >= 0 {
			return nil, c.verdict("the mover's writes", replies[i])
		}
		revision, _ := replies[len(replies)-1].Int()
		switch found := placement.Revision(revision).Term(); {
		case found > term:
			return nil, errDeposed
		case found < term:
			return nil, fmt.Errorf("shard %s %w", c.name, errFenceBehind)
		}
		if c.guarded = term; written {
			return replies[1 : 1+p.n], nil
		}
	}
}

// info is the fields of a reply to INFO.
type info map[string]string

func (c *conn) info(sections ...string) (info, error) {
	p := &pipeline{}
	for _, section := range sections {
		p.add("INFO", section)
	}
	replies, err := c.run(p)
	fields := info{}
	for _, reply := range replies {
		if err := c.verdict("INFO", reply); err != nil {
			return nil, err
		}
		for line := range strings.Lines(string(reply.Bytes())) {
			if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
				fields[name] = value
			}
		}
	}
	return fields, err
}

func (i info) number(name string) int64 {
	n, _ := strconv.ParseInt(i[name], 10, 64)
	return n
}

// databases returns those that have keys.
func (i info) databases() (dbs []int) {
	for name := range i {
		if number, ok := strings.CutPrefix(name, "db"); ok {
			if db, err := strconv.Atoi(number); err == nil {
				dbs = append(dbs, db)
			}
		}
	}
	slices.Sort(dbs)
	return dbs
}

// calls returns a text that changes whenever one of the commands, or a subcommand, runs.
func (i info) calls(commands ...string) string {
	var counts []string
	for name, value := range i {
		command, _, _ := strings.Cut(strings.TrimPrefix(name, "cmdstat_"), "|")
		if calls, _, _ := strings.Cut(value, ","); slices.Contains(commands, command) && calls != "calls=0" {
			counts = append(counts, name+" "+calls)
		}
	}
	slices.Sort(counts)
	return strings.Join(counts, " ")
}

// pageKeys is how many keys Redis looks at, or is given, at a time.
const pageKeys = 1000

// leaving visits the keys that a change takes off the shard, a page at a time.
// Pages may be empty, and a key may come twice.
func (c *conn) leaving(change placement.Change, visit func(db int, keys []string) error) error {
	keyspace, err := c.info("keyspace")
	if err != nil {
		return err
	}
	for _, db := range keyspace.databases() {
		for cursor := "0"; cursor != ""; {
			replies, err := c.in(db, &pipeline{resp.Command("SCAN", cursor, "MATCH", change.Glob(), "COUNT", strconv.Itoa(pageKeys)), 1})
			if err == nil {
				err = c.verdict("SCAN", replies[0])
			}
			if err != nil {
				return err
			}
			if cursor = string(replies[0].At(0).Bytes()); cursor == "0" {
				cursor = ""
			}
			var keys []string
			for key := range replies[0].At(1).Values() {
				if change.Leaves(c.name, key.Bytes()) != "" {
					keys = append(keys, string(key.Bytes()))
				}
			}
			if err := visit(db, keys); err != nil {
				return err
			}
		}
	}
	return nil
}

// sizes returns what keys take in memory, with 0 where Redis will not tell.
func (c *conn) sizes(db int, keys []string) ([]int64, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	p := &pipeline{}
	for _, key := range keys {
		p.add("MEMORY", "USAGE", key)
	}
	replies, err := c.in(db, p)
	sizes := make([]int64, len(replies))
	for i, reply := range replies {
		sizes[i], _ = reply.Int()
	}
	return sizes, err
}
