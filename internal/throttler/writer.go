package throttler

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// maxHops bounds the search from a replica up to its primary.
const maxHops = 8

// location is where a store takes its writes. After a failover that is not the configured primary.
type location struct {
	url *url.URL
	err error
}

func (s *store) followWriter(ctx context.Context) {
	servers := connections{store: s}
	defer servers.close()
	for wait := time.Duration(0); clock.Sleep(ctx, wait) == nil; wait = refreshEvery {
		path, err := servers.climb(ctx)
		s.located.Store(&location{path[len(path)-1], err})
	}
}

// connections are those to a store's primary, and to the servers that it follows. One goroutine uses them.
type connections struct {
	store *store
	open  map[string]probe.Server // by address
	top   *url.URL                // the server that took writes when replicas were last listed
}

func (c *connections) close() {
	for _, server := range c.open {
		server.Close()
	}
}

// climb returns the servers from the configured primary up to the one that takes writes.
// It stops at one that cannot say what it is: whoever reads that one will name the cause.
func (c *connections) climb(ctx context.Context) ([]*url.URL, error) {
	ctx, cancel := context.WithTimeout(ctx, c.store.timeout())
	defer cancel()
	before := *c
	defer before.close()
	c.open = make(map[string]probe.Server)

	for path := []*url.URL{c.store.options.Primary}; ; {
		u := path[len(path)-1]
		if len(path) > maxHops || c.open[u.Host] != nil {
			return path, errors.New("no server that the primary follows takes writes")
		}
		server := before.open[u.Host]
		delete(before.open, u.Host)
		if server == nil {
			var err error
			server, err = c.store.open(u)
			if err != nil {
				return path, err
			}
		}
		c.open[u.Host] = server

		head, err := server.Head(ctx)
		if err != nil || head.Writable {
			return path, nil
		}
		links, err := server.Links(ctx)
		switch {
		case errors.Is(err, probe.ErrNotReplica):
			return path, nil
		case err != nil:
			return path, fmt.Errorf("%s takes no writes, and the primary that it follows is not known: %w", u.Host, err)
		case c.store.ignores(links[0].Source):
			return path, nil
		}
		path = append(path, withHost(u, links[0].Source))
	}
}

// replicas returns those attached to the primary, and to the servers that it follows.
func (c *connections) replicas(ctx context.Context) ([]string, error) {
	path, err := c.climb(ctx)
	if err != nil {
		return nil, err
	}
	c.top = path[len(path)-1]
	var all []string
	for _, u := range path {
		attached, err := c.open[u.Host].Replicas(ctx)
		if err != nil {
			return nil, err
		}
		all = append(all, attached...)
	}
	return all, nil
}
