package mover

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/placement"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A source is a shard that keys leave, and what is known of their changes.
type source struct {
	*conn
	change placement.Change
	// tracker hears of every write, whoever makes it. It is nil where Redis forbids that.
	tracker *conn
	// tracked means that it does so by CLIENT TRACKING. MONITOR misses what a blocked command writes.
	tracked bool
	lookout *lookout
	// missed means that old copies were deleted while the tracker could not tell of changes.
	missed bool

	dbs map[int]bool // that have had keys
	// Redis reports no change to a stream's consumer groups. So streams are copied
	// again whenever groupCalls, its count of such commands, has changed.
	streams    map[string]struct{}
	groupCalls int64
	// relativeTTL means that the shard has no PEXPIRETIME.
	relativeTTL bool

	mu      sync.Mutex
	changed map[string]struct{} // in any database
	failure error
}

// maxChanged bounds the names of keys that wait to be copied again.
const maxChanged = 2_000_000

func newSource(c *conn, change placement.Change) (*source, error) {
	reply, err := c.do("PEXPIRETIME", placement.SignpostKey)
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	return &source{
		conn: c, change: change, relativeTTL: reply.IsError(),
		dbs: map[int]bool{}, streams: map[string]struct{}{}, changed: map[string]struct{}{},
	}, nil
}

// watch has the source report its changes and show its writers, as far as it will.
func (a *attempt) watch(ctx context.Context, s *source) (err error) {
	if err := s.track(ctx); err != nil {
		return err
	}
	s.tracked = s.tracker != nil
	if s.tracked {
		s.lookout, err = a.newLookout(s.conn, s.change, nil)
		return err
	}
	// The nodes report what they write, and MONITOR what they cannot know of.
	s.lookout, err = a.newLookout(s.conn, s.change, s.noteKey)
	if err != nil {
		return err
	}
	s.tracker = s.lookout.watcher
	if s.tracker == nil && !a.move.TrustWriters {
		return errUnwatched(s.name)
	}
	return nil
}

// track has Redis report changes until ctx ends, if it will.
func (s *source) track(ctx context.Context) error {
	if s.forbids("HELLO", "2") {
		return nil // It has no RESP3 either.
	}
	link := s.shard.Open(s.shard.Own(3, 0))
	link.Listen(s)
	tracker := newConn(ctx, s.shard, link)
	switch _, err := tracker.do("CLIENT", "TRACKING", "ON", "BCAST", "NOLOOP", "PREFIX", s.change.Prefix()); {
	case err == nil:
		s.tracker = tracker
	case !isRefusal(err):
		return err
	}
	return nil
}

var _ backend.Listener = (*source)(nil)

// Push implements backend.Listener.
func (s *source) Push(frame resp.Raw) {
	if string(frame.At(0).Bytes()) != "invalidate" {
		return
	}
	keys := frame.At(1)
	s.note(keys)
	if keys.IsNull() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failure = fmt.Errorf("a database of shard %s was flushed", s.name)
	}
}

// End implements backend.Listener. The next barrier finds the link gone.
func (*source) End() {}

func (s *source) note(keys resp.Raw) {
	for key := range keys.Values() {
		s.noteKey(key.Bytes())
	}
}

func (s *source) noteKey(key []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.change.Leaves(s.name, key) == "":
	case len(s.changed) == maxChanged:
		s.failure = fmt.Errorf("keys on shard %s change faster than they can be copied", s.name)
	default:
		s.changed[string(key)] = struct{}{}
	}
}

// backlog returns how many keys are known to have changed.
func (s *source) backlog() (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.changed), s.failure
}

// takeChanged returns the keys that changed between the last call and this one.
func (s *source) takeChanged(now *placement.State) ([]string, error) {
	if s.tracker != nil {
		// Redis sends a turn's invalidations at its end, so the first reply may pass some.
		for range 2 {
			if _, err := s.tracker.do("PING"); err != nil {
				return nil, err
			}
		}
	}
	for more := now.Journal; more; {
		popped, err := s.transact(now.Revision.Term(), 0, client.NewPipeline("SPOP", placement.WrittenKey, pageKeys))
		if err != nil {
			return nil, err
		}
		s.note(popped[0])
		n, _ := popped[0].Body()
		more = n == pageKeys
	}
	s.mu.Lock()
	changed, failure := s.changed, s.failure
	s.changed = map[string]struct{}{}
	s.mu.Unlock()

	about, err := s.info("keyspace", "commandstats")
	if err != nil {
		return nil, err
	}
	for _, db := range about.Databases() {
		s.dbs[db] = true
	}
	calls := about.Calls("xreadgroup", "xack", "xackdel", "xnack", "xclaim", "xautoclaim",
		"xgroup", "xsetid", "xdelex", "xcfgset")
	if calls != s.groupCalls || about["cmdstat_info"] == "" {
		s.groupCalls = calls
		maps.Copy(changed, s.streams)
	}
	return slices.Collect(maps.Keys(changed)), failure
}

// mayBeStream goes by a DUMP's first byte, which is its type in the RDB format.
// Types that are newer than this code are taken for streams.
func mayBeStream(dump []byte) bool {
	const listpacks, listpacks2, listpacks3, lastKnown = 15, 19, 21, 25
	return dump[0] == listpacks || dump[0] == listpacks2 || dump[0] == listpacks3 || dump[0] > lastKnown
}
