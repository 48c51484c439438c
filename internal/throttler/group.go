package throttler

import (
	"context"
	"errors"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	nodestate "github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

const (
	refreshEvery = 2 * time.Second
	retryEvery   = 500 * time.Millisecond
)

// group keeps the list of a set of replicas current.
type group struct {
	Group
	name   string
	store  *store
	roster atomic.Pointer[roster] // nil until the first attempt to find hosts has ended
}

// roster is a group's hosts at one time. It is never changed.
type roster struct {
	hosts     map[string]*url.URL
	withdrawn map[string]bool
	err       error // why the list may be out of date
	// primary is the server that takes writes, if finding the hosts showed that.
	primary *url.URL
	// alone says that the primary has never been seen with a replica.
	alone bool
}

func newGroup(s *store, name string, o Group) *group {
	g := &group{Group: o, name: name, store: s}
	if o.Discover == (inventory.Options{}) {
		g.roster.Store(&roster{hosts: g.hosts(nil)})
	}
	return g
}

// hosts returns the listed replicas and those found, less the ones to ignore.
func (g *group) hosts(found []string) map[string]*url.URL {
	hosts := make(map[string]*url.URL)
	for _, addr := range found {
		hosts[addr] = withHost(g.Login, addr)
	}
	for _, u := range g.Replicas {
		hosts[probe.Addr(g.store.options.Type, u)] = u
	}
	maps.DeleteFunc(hosts, func(addr string, _ *url.URL) bool { return g.store.ignores(addr) })
	return hosts
}

func (s *store) ignores(addr string) bool {
	return slices.ContainsFunc(s.options.Ignore.Hosts, func(part string) bool {
		return part != "" && strings.Contains(addr, part)
	})
}

func withHost(u *url.URL, addr string) *url.URL {
	other := *u
	other.Host = addr
	return &other
}

func (g *group) run(ctx context.Context) {
	servers := connections{store: g.store}
	defer servers.close()
	finder := inventory.NewFinder(g.Discover, g.store.throttler.client, servers.replicas)

	remember, known := g.recall(finder)
	last := new(roster)
	never := g.Discover.Primary != nil && len(known)+len(g.Replicas)+g.MinReplicas == 0
	for wait := time.Duration(0); clock.Sleep(ctx, wait) == nil; {
		found, err := finder.Find(ctx, time.Now())
		if ctx.Err() != nil {
			return
		}
		never = never && len(found) == 0
		next := roster{
			hosts: g.hosts(found), withdrawn: last.withdrawn, err: err,
			primary: servers.top, alone: never && (err == nil || errors.Is(err, probe.ErrPrivilege)),
		}
		if err != nil && last.err == nil {
			g.store.log.Warn("cannot refresh the list of replicas; keeping the last", "error", err)
		}
		// Probing need not wait for the HTTP checks.
		g.roster.Store(&next)
		last = new(next)
		last.withdrawn = g.withdrawn(ctx, next.hosts)
		g.roster.Store(last)

		if err == nil {
			remember(ctx, found)
		}
		wait = refreshEvery
		if err != nil || len(next.hosts) == 0 {
			wait = retryEvery
		}
	}
}

// recall gives a finder the replicas that the last run knew, and returns what keeps them for the next.
func (g *group) recall(finder *inventory.Finder) (remember func(context.Context, []string), known []string) {
	kept := g.store.throttler.State
	if kept == nil || g.Discover.Primary == nil {
		return func(context.Context, []string) {}, nil
	}
	lists := nodestate.NewTable[[]string](kept, "replicas", 1)
	list, _ := lists.Get(path.Join(g.store.name, g.name, g.store.options.Primary.Host)) // or else it is replaced
	finder.Recall(list.Value, time.Now())
	return func(ctx context.Context, found []string) {
		ctx, cancel := context.WithTimeout(ctx, refreshEvery)
		defer cancel()
		if slices.Equal(found, list.Value) {
			return
		}
		if err := kept.Commit(ctx, lists.Put(list.Key, found)); err == nil { // or else at the next refresh
			list.Value = found
		}
	}, list.Value
}

func (g *group) withdrawn(ctx context.Context, hosts map[string]*url.URL) map[string]bool {
	check := g.store.options.Ignore.HTTPCheck
	if check.Port == 0 {
		return nil
	}
	addrs, withdrawn := slices.Collect(maps.Keys(hosts)), make(map[string]bool)
	ask := func(addr string) bool { return check.Withdrawn(ctx, g.store.throttler.client, addr) }
	for i, out := range async.Map(addrs, ask) {
		withdrawn[addrs[i]] = out
	}
	return withdrawn
}
