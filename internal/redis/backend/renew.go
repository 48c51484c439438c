package backend

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A managed Redis fails over by pointing its one address at another server, and the
// old one may keep its connections. So a shard looks where the address leads whenever
// a link is late or finds a replica, and replaces the links that lead elsewhere.
type renewal struct {
	// run is the run id of the primary that the address last led to.
	run atomic.Pointer[string]
	// at is when links were last replaced, by Backend.clock.
	at atomic.Int64

	mu       sync.Mutex
	looking  chan struct{} // nil between looks
	lookedAt time.Time
}

const (
	// lookAfter is how late a link must be for a look, and the time between two such looks.
	lookAfter = time.Second
	// demotedLookPause is the time between looks while the address leads to a replica.
	demotedLookPause = 100 * time.Millisecond
)

var errLost = errors.New("the server answers new connections, and has nothing to answer on this one")

// IsDemotion reports whether a reply says that the server is a replica, and did not run the command.
func IsDemotion(reply resp.Raw) bool {
	return reply.IsErrorWith("READONLY") || reply.IsErrorWith("UNBLOCKED force unblock") ||
		reply.IsErrorWith("ERR Error running script") && strings.Contains(string(reply), "-READONLY ")
}

// foundReplica is called by the link's reader, before the reply's owner hears.
func (l *Link) foundReplica() {
	l.toReplica.Store(true)
	l.shard.backend.Refresh()
	l.shard.look(demotedLookPause)
}

// RenewedSince reports whether the address has turned out, since t, to lead to
// another primary. It waits for a look that is under way.
func (s *Shard) RenewedSince(t time.Time) bool {
	s.renewal.mu.Lock()
	looking := s.renewal.looking
	s.renewal.mu.Unlock()
	if looking != nil {
		<-looking
	}
	return s.renewal.at.Load() > int64(t.Sub(s.backend.started))
}

// look makes a connection in the background, to judge the links by, unless the last
// look ended less than pause ago.
func (s *Shard) look(pause time.Duration) {
	r := &s.renewal
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.looking != nil || time.Since(r.lookedAt) < pause {
		return
	}
	r.looking = make(chan struct{})
	s.backend.spawn(func() {
		ctx, cancel := context.WithTimeout(s.ctx, patience)
		defer cancel()
		// The links report a shard that cannot be reached.
		c, err := s.endpoint.dial(ctx)
		if err == nil {
			s.renew(ctx, c)
			s.endLostLinks(ctx, c)
			c.close()
		}
		r.mu.Lock()
		defer r.mu.Unlock()
		close(r.looking)
		r.looking, r.lookedAt = nil, time.Now()
	})
}

// meet is renew for a link's new connection. Without it, a link for writes could go
// to the new primary while the one for reads stayed with the old.
func (s *Shard) meet(ctx context.Context, c *conn) {
	if last := s.renewal.run.Load(); c.run != "" && (last == nil || *last != c.run) {
		s.renew(ctx, c)
	}
}

// renew replaces the links, if c leads to a primary and some of them lead elsewhere.
func (s *Shard) renew(ctx context.Context, c *conn) {
	var others []*Link
	elsewhere := false
	for _, l := range s.allLinks() {
		old := l.conn.Load()
		toReplica := l.toReplica.Swap(false)
		if old == nil || l.Failed() || old.sameServer(c) {
			continue
		}
		others = append(others, l)
		// Where Redis forbids INFO, only its role tells one server from another.
		elsewhere = elsewhere || toReplica || old.run != "" && c.run != ""
	}
	if elsewhere {
		replies, err := c.exchange(ctx, askRole)
		if err != nil || isReplica(replies[0]) {
			return
		}
	}
	s.renewal.run.Store(&c.run)
	if !elsewhere {
		return
	}
	s.backend.log.Info("the shard's address leads to another primary", "shard", s.name, "addr", s.Addr())
	s.greeted.Store(false)
	for _, l := range others {
		l.outdate()
	}
	s.renewal.at.Store(s.backend.clock())
}

// askRole is open to every user, and answered even while a script runs.
var askRole = resp.Command("HELLO", "2")

func isReplica(hello resp.Raw) bool { return string(hello.Field("role").Bytes()) == "replica" }

// outdate ends the link, after a moment for the replies that are on their way.
// Cutting those off would leave writes in doubt that a replica has plainly refused.
func (l *Link) outdate() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.outdated.Store(true)
	if l.pending.Load() == 0 {
		l.cancel(errReplaced)
		return
	}
	time.AfterFunc(l.shard.backend.suspectAfter, func() { l.cancel(errReplaced) })
}

// endLostLinks ends the links that are late although Redis answers c. One may be
// signing in to a frozen server that the address has left. Or a load balancer has lost
// it, and goes on acknowledging its packets. Clients would cure either by connecting
// again, but through a node they would get the same link.
func (s *Shard) endLostLinks(ctx context.Context, c *conn) {
	for _, l := range s.allLinks() {
		heard := l.heard.Load()
		if !l.stalled.Load() || !l.seemsLost(ctx, c) {
			continue
		}
		// The first time, Redis may have woken only just now, with the reply on its way.
		if l.lostSince.Load() == heard {
			l.cancel(errLost)
		}
		l.lostSince.Store(heard)
	}
}

func (l *Link) seemsLost(ctx context.Context, c *conn) bool {
	own := l.conn.Load()
	switch {
	case own == nil:
		return true
	case own.id == "" || l.silence() < deadAfter:
		return false
	}
	replies, err := c.exchange(ctx, resp.Command("CLIENT", "LIST", "ID", own.id))
	return err == nil && !replies[0].IsError() && !isBlocked(replies[0])
}

// isBlocked reports whether CLIENT LIST shows a connection whose command Redis is holding.
func isBlocked(client resp.Raw) bool {
	return slices.ContainsFunc(strings.Fields(string(client.Bytes())), func(field string) bool {
		return strings.HasPrefix(field, "flags=") && strings.Contains(field, "b")
	})
}
