package mover

import (
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// pageKeys is how many keys Redis looks at, or is given, at a time.
const pageKeys = 1000

// leaving visits the keys that a change takes off the shard, a page at a time.
// Pages may be empty, and a key may come twice.
func (c *conn) leaving(change placement.Change, visit func(db int, keys []string) error) error {
	return c.scan(change.Glob(), func(_ int, key []byte) bool { return change.Leaves(c.name, key) != "" }, visit)
}

// strays visits the keys that the shard holds without serving them, among those that a change covers.
func (m *Mover) strays(c *conn, change placement.Change, visit func(db int, keys []string) error) error {
	return c.scan(change.Glob(), func(db int, key []byte) bool {
		return change.From.Owner(key) != c.name && !m.opts.Shards.Spares(db, key)
	}, visit)
}

// A page is the keys that one SCAN has found.
type page struct {
	db   int
	keys []string
}

// scan reads a page ahead, so that Redis is not idle during a visit.
func (c *conn) scan(glob string, match func(db int, key []byte) bool, visit func(db int, keys []string) error) error {
	keyspace, err := c.info("keyspace")
	if err != nil {
		return err
	}
	pages := make(chan page)
	both, ctx := errgroup.WithContext(c.ctx)
	both.Go(func() error {
		defer close(pages)
		for _, db := range keyspace.Databases() {
			if err := c.scanInto(ctx, pages, db, glob, match); err != nil {
				return err
			}
		}
		return nil
	})
	both.Go(func() error {
		for p := range pages {
			if err := visit(p.db, p.keys); err != nil {
				return err
			}
		}
		return nil
	})
	return both.Wait()
}

func (c *conn) scanInto(ctx context.Context, to chan<- page, db int, glob string, match func(int, []byte) bool) error {
	next := func(cursor string) (resp.Raw, error) {
		return c.doIn(db, "SCAN", cursor, "MATCH", glob, "COUNT", pageKeys)
	}
	return client.Scan(next, func(found client.Args) error {
		p := page{db, make([]string, 0, len(found))}
		for _, key := range found {
			if match(db, key) {
				p.keys = append(p.keys, string(key))
			}
		}
		select {
		case to <- p:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// sizes returns what keys take in memory, with 0 where Redis will not tell.
func (c *conn) sizes(db int, keys []string) ([]int64, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	p := &client.Pipeline{}
	for _, key := range keys {
		p.AddText("MEMORY", "USAGE", key)
	}
	replies, err := c.in(db, p)
	sizes := make([]int64, len(replies))
	for i, reply := range replies {
		sizes[i], _ = reply.Int()
	}
	return sizes, err
}
