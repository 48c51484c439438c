// Package backend connects to Redis: it knows which shard owns each slot, and
// keeps the links to them.
//
// Clients with the same protocol, database and user share a link, which fills
// each write and merges the requests that are marked for it. A command that
// blocks or alters its connection gets a link to itself.
package backend

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/shard"
)

// Options configure a Backend. Set exactly one of Shards, Cluster and Sentinel.
// The credentials in a URL serve only Heatsink's own work.
type Options struct {
	// Shards has the URLs of standalone servers, by name.
	Shards map[string]string
	// Node lets keys move between Shards. It is a [crypto/rand.Text], unique to the process.
	Node string
	// Alone means that the node shares its state with no other.
	Alone bool
	// Placement says where keys live, and needs Node. By default the slots are divided evenly.
	Placement *placement.State
	// Cluster has the URLs of some nodes of a Redis Cluster.
	Cluster  []string
	Sentinel *SentinelOptions

	// Timeout is how long a shard may be silent while it owes a reply. By default it
	// is waited for as long as its host is alive.
	Timeout time.Duration
	// TLS is used for rediss:// URLs. The default trusts the system's authorities.
	TLS    *tls.Config
	Logger *slog.Logger
}

// A Backend is the Redis behind the proxy. It is safe for concurrent use.
type Backend struct {
	timeout atomic.Int64 // a time.Duration; 0 for none
	// pausedAt is when a shard was last seen to hold requests back, by clock.
	pausedAt  atomic.Int64
	noUnblock atomic.Bool
	// suspectAfter is the silence after which a shard is avoided where there is
	// a choice, and a failover is looked for.
	suspectAfter time.Duration
	log          *slog.Logger
	started      time.Time
	commands     atomic.Pointer[command.Table]
	cluster      *cluster // nil unless it is one
	topology     atomic.Pointer[Topology]
	refresh      chan struct{}
	linkName     string
	alone        bool
	tls          *tls.Config
	fleet        Fleet // nil unless the node has joined one
	adopting     sync.Mutex
	doubt        atomic.Pointer[string] // why the placement is not known, or nil

	ctx    context.Context
	cancel context.CancelCauseFunc

	mu      sync.Mutex
	running int // goroutines
	idle    *sync.Cond
	notices []string
}

// A finder learns the topology from the servers and publishes it.
type finder func(context.Context) error

// Open connects to Redis. It fails on a mistake that waiting will not cure, such
// as a wrong password. Servers that are down are logged, and used once they are up.
func Open(ctx context.Context, opts Options) (*Backend, error) {
	b := &Backend{
		log:     cmp.Or(opts.Logger, slog.New(slog.DiscardHandler)),
		started: time.Now(),
		alone:   opts.Alone,
		tls:     opts.TLS,
		refresh: make(chan struct{}, 1),
	}
	b.timeout.Store(int64(opts.Timeout))
	b.suspectAfter = min(b.Patience()/2, 200*time.Millisecond)
	b.idle = sync.NewCond(&b.mu)
	b.ctx, b.cancel = context.WithCancelCause(context.WithoutCancel(ctx))

	find, err := b.configure(opts)
	if err == nil && find != nil {
		err = b.findFirst(ctx, find)
	}
	if err == nil {
		err = b.greet(ctx)
	}
	if err != nil {
		b.Close()
		return nil, err
	}
	b.spawn(func() { b.tend(find == nil) })
	b.spawn(b.greetNewcomers)
	if find != nil {
		b.spawn(func() { b.follow(find) })
	}
	return b, nil
}

// findFirst gives the backend a topology. If no server answers, that has one shard
// which stands in for the real ones until some do.
func (b *Backend) findFirst(ctx context.Context, find finder) error {
	err := find(ctx)
	if err == nil || isMistake(err) || ctx.Err() != nil {
		return err
	}
	b.log.Error(err.Error() + "; commands give errors until the primaries are found")
	if c := b.cluster; c != nil {
		b.publish([]*Shard{b.newShard(c.seeds[0].addr, c.seeds[0])}, new([shard.Slots]uint16))
	} else {
		b.publish([]*Shard{b.newShard("primary", &endpoint{open: new(sync.Map)})}, nil)
	}
	return nil
}

func (b *Backend) configure(opts Options) (finder, error) {
	switch {
	case len(opts.Cluster) > 0:
		seeds, err := parseURLs("cluster node", opts.Cluster, opts.TLS)
		b.cluster = &cluster{backend: b, seeds: seeds, strays: map[string]*Shard{}}
		return b.cluster.find, err
	case opts.Sentinel != nil:
		s, err := newSentinels(b, opts.Sentinel, opts.TLS)
		return s.find, err
	}
	slots, err := shard.NewMap(slices.Collect(maps.Keys(opts.Shards))...)
	if err != nil {
		return nil, err
	}
	shards, err := b.standalone(&Topology{}, opts.Shards)
	if err != nil {
		return nil, err
	}
	t := placed(&Topology{}, shards, cmp.Or(opts.Placement, &placement.State{Layout: &placement.Layout{Slots: slots}}))
	if opts.Node == "" {
		t.Placement = nil
	} else {
		b.linkName = LinkName(opts.Node)
	}
	b.topology.Store(t)
	return nil, nil
}

// Close ends every link, and waits for the backend's goroutines.
func (b *Backend) Close() {
	b.cancel(errClosed)
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.running > 0 {
		b.idle.Wait()
	}
}

// spawn runs f on a goroutine that Close waits for. A WaitGroup would not do,
// because a straggler may still ask for a link during Close.
func (b *Backend) spawn(f func()) {
	b.mu.Lock()
	b.running++
	b.mu.Unlock()
	go func() {
		defer func() {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.running--
			if b.running == 0 {
				b.idle.Broadcast()
			}
		}()
		f()
	}()
}

// Topology returns the current owners of the slots.
func (b *Backend) Topology() *Topology { return b.topology.Load() }

// Commands returns the commands that the servers know.
func (b *Backend) Commands() *command.Table { return b.commands.Load() }

// IsCluster reports whether the servers are a Redis Cluster.
func (b *Backend) IsCluster() bool { return b.cluster != nil }

// Notice tells the operator, once, of something that Redis does not allow.
func (b *Backend) Notice(text string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Contains(b.notices, text) {
		b.notices = append(b.notices, text)
		b.log.Warn(text)
	}
}

// Notices returns what Notice has been told, and the mistakes that shards have shown since Open.
func (b *Backend) Notices() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	notices := slices.Clone(b.notices)
	for _, s := range b.Topology().Shards {
		if mistake := s.mistake.Load(); mistake != nil {
			notices = append(notices, *mistake)
		}
	}
	return notices
}

// clock is monotonic nanoseconds, which fit an atomic.
func (b *Backend) clock() int64 { return int64(time.Since(b.started)) }

// ask sends requests of Heatsink's own on a connection made for them.
func (b *Backend) ask(ctx context.Context, e *endpoint, requests ...[]byte) ([]resp.Raw, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, b.Patience(), errTimeout)
	defer cancel()
	c, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	defer c.close()
	return c.exchange(ctx, requests...)
}

// Refresh asks for a prompt look at the topology, because it may have changed.
func (b *Backend) Refresh() { clock.Nudge(b.refresh) }

// How often the topology is read: always, and while a shard is in trouble.
const (
	calmPoll     = 500 * time.Millisecond
	troubledPoll = 50 * time.Millisecond
)

func (b *Backend) follow(find finder) {
	var last error
	for clock.Sleep(b.ctx, troubledPoll) == nil {
		if !slices.ContainsFunc(b.Topology().Shards, func(s *Shard) bool { return s.suspected.Load() }) {
			_ = clock.SleepOr(b.ctx, calmPoll-troubledPoll, b.refresh)
		}
		err := find(b.ctx)
		news := last == nil || isMistake(err) != isMistake(last)
		if err != nil && news && !errors.Is(context.Cause(b.ctx), errClosed) {
			b.log.Error("cannot read the topology; serving on the last known one", "error", err)
		}
		last = err
	}
}
