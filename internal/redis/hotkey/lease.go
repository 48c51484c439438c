package hotkey

import (
	"context"
	"crypto/rand"
	"strconv"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/redis/backend"
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/client"
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A miss lease lets one caller load a missing key while the others wait for its
// value. The lease is a short-lived key in Redis, so it holds across nodes and
// needs no etcd. On each node one waiter at a time polls for all.
//
// Whatever goes wrong, the caller gets the miss, as it would without leases.
const (
	leasePrefix = "heatsink:lease:"
	leasePoll   = 10 * time.Millisecond
	// maxLapses is how many holders may fail to write before the key is taken not to exist.
	maxLapses = 2
	// absentFor is how long after its last miss such a key stays free of leases.
	absentFor = time.Minute
	maxGaps   = 10_000
)

// lease looks for misses to hold back, and for values that end a wait.
func (s *Stage) lease(ctx context.Context, b *call.Batch, t *table) {
	holding := false
	var claims *sync.WaitGroup // made only if it is needed, since it escapes
	defer func() {
		if claims != nil {
			claims.Wait()
		}
	}()
	for _, c := range b.Final() {
		switch name := c.Cmd.Name; {
		case len(c.Keys) == 0 || c.Reply.IsError() || len(c.Reply) == 0:
		case name != "get" && name != "hgetall":
			if c.Cmd.Is(command.Write) && c.Outcome == backend.Replied && !removes(name) {
				for i := range c.Keys {
					s.closeGap(b, t, c.Key(i))
				}
			}
		case !isMiss(c.Reply):
			s.closeGap(b, t, c.Key(0))
		case !c.InTx && b.Repeats < maxLapses && t.leases(c.Key(0)):
			g := s.leases.open(gapKey{b.Identity.DB, string(c.Key(0))}, t.LeaseWait)
			if g == nil {
				continue
			}
			// A caller that holds a lease must not wait, or two could wait for each other.
			if holding || c.Index < b.ReadsFrom {
				if claims == nil {
					claims = new(sync.WaitGroup)
				}
				claims.Go(func() { s.claim(g, b, t) }) // A pipeline's claims share round trips.
				holding = true
				continue
			}
			switch s.await(ctx, g, b, t) {
			case leaseHeld:
				holding = true
			case leaseFilled:
				s.totals.leaseWaits.Add(1)
				if k := t.keys[string(c.Key(0))]; k != nil {
					// The cache may have the miss, and its invalidation be on its way.
					k.dropViews(func(v *view) bool { return !v.since.After(b.Now) })
				}
				b.Repeat(c)
				return
			default:
			}
		}
	}
}

func isMiss(reply resp.Raw) bool {
	return reply.IsNull() || string(reply) == "*0\r\n" || string(reply) == "%0\r\n"
}

func removes(name string) bool {
	return name == "del" || name == "unlink" || name == "getdel" || name == "expire" || name == "pexpire"
}

type leaseResult uint8

const (
	leaseNone   leaseResult = iota // the caller gets the miss, and so may others
	leaseHeld                      // the caller alone gets the miss
	leaseFilled                    // the key has a value now
	leaseTaken                     // another caller holds the lease
)

// await waits for the lease or the value.
func (s *Stage) await(ctx context.Context, g *gap, b *call.Batch, t *table) leaseResult {
	ls := &s.leases
	// A client that multiplexes may have the awaited SET queued behind this very read.
	behind := b.Client.Input()
	if !ls.holds(b.Client.ID()) {
		behind = nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxLapses*t.LeaseWait+10*leasePoll)
	defer cancel()
	var poll <-chan time.Time
	turn, seen := g.turn, ""
	for {
		select {
		case <-g.filled:
			return leaseFilled
		case <-ctx.Done():
			return leaseNone
		case <-behind:
			return leaseNone
		case <-poll:
		case turn <- struct{}{}:
			defer func() { <-g.turn }()
			turn = nil
		}
		if ls.absent(g, false) {
			return leaseNone
		}
		result := s.claim(g, b, t)
		if result != leaseTaken {
			ls.absent(g, result == leaseHeld && seen != "")
			return result
		}
		// A lease that has ended this instant has no holder; the next claim counts its lapse.
		holder := s.ask(g.db, "GET", g.leaseKey())
		if !holder.IsNull() && !holder.IsError() {
			if ls.absent(g, seen != "" && string(holder) != seen) {
				return leaseNone
			}
			seen = string(holder)
		}
		poll = time.After(leasePoll)
	}
}

const noticeLease = "Redis will not let Heatsink's user keep miss leases; it needs SET, GET and DEL on " +
	leasePrefix + "*, and EXISTS on the leased keys"

// claim tries to take the lease.
func (s *Stage) claim(g *gap, b *call.Batch, t *table) leaseResult {
	lease, ttl := g.leaseKey(), strconv.FormatInt(max(t.LeaseWait.Milliseconds(), 1), 10)
	taken := s.ask(g.db, "SET", lease, rand.Text(), "NX", "PX", ttl)
	exists := taken
	if !taken.IsError() {
		// Only now look for the key: the last holder may have filled it and let go since the miss.
		exists = s.ask(g.db, "EXISTS", g.name)
	}
	if exists.IsErrorWith("NOPERM") {
		s.backend.Notice(noticeLease)
	}
	switch n, _ := exists.Int(); {
	case exists.IsError():
		return leaseNone
	case n > 0:
		if s.leases.fill(g) || !taken.IsNull() {
			s.ask(g.db, "DEL", lease)
		}
		return leaseFilled
	case !taken.IsNull():
		s.leases.grant(b.Client.ID(), t.LeaseWait)
		return leaseHeld
	}
	return leaseTaken
}

func (g gapKey) leaseKey() string { return leasePrefix + g.name }

// ask runs a command with one key as Heatsink's own user. It gives up once a lease would
// have lapsed, so that a Redis which has paused writes does not hold up reads.
func (s *Stage) ask(db int, name, key string, more ...string) resp.Raw {
	t := s.backend.Topology()
	sh := t.Owner(t.Slot([]byte(key)))
	ctx, cancel := context.WithTimeout(context.Background(), max(s.table.Load().LeaseWait, time.Second))
	defer cancel()
	reply, err := client.OnShard(sh, db).Ask(ctx, name, key, more)
	if reply == nil {
		return resp.Errorf("ERR %v", err)
	}
	return reply
}

// closeGap notes that a key has a value.
func (s *Stage) closeGap(b *call.Batch, t *table, name []byte) {
	if !t.lease.Match(name) {
		return
	}
	ls := &s.leases
	ls.mu.RLock()
	g := ls.gaps[gapKey{b.Identity.DB, string(name)}]
	ls.mu.RUnlock()
	if g != nil && ls.fill(g) {
		s.ask(g.db, "DEL", g.leaseKey())
	}
}
