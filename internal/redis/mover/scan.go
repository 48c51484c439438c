package mover

import (
	"cmp"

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

// scan reads a page ahead, so that Redis is not idle during a visit.
func (c *conn) scan(glob string, match func(db int, key []byte) bool, visit func(db int, keys []string) error) error {
	keyspace, err := c.info("keyspace")
	if err != nil {
		return err
	}
	var visiting errgroup.Group
	for _, db := range keyspace.Databases() {
		next := func(cursor string) (resp.Raw, error) {
			return c.doIn(db, "SCAN", cursor, "MATCH", glob, "COUNT", pageKeys)
		}
		err := client.Scan(next, func(found client.Args) error {
			keys := make([]string, 0, len(found))
			for _, key := range found {
				if match(db, key) {
					keys = append(keys, string(key))
				}
			}
			if err := visiting.Wait(); err != nil {
				return err
			}
			visiting.Go(func() error { return visit(db, keys) })
			return nil
		})
		if err != nil {
			return cmp.Or(visiting.Wait(), err)
		}
	}
	return visiting.Wait()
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
