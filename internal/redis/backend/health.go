package backend

import (
	"errors"
	"sync/atomic"
	"time"
)

// retryPause paces the attempts to reach a shard that is in trouble.
const retryPause = 20 * time.Millisecond

// linkEnded forgets l, and judges the shard by how it ended.
func (s *Shard) linkEnded(l *Link, cause error, hungUp bool) {
	s.mu.Lock()
	for lane := range lanes {
		if key := (sharing{l.id, lane}); s.shared[key] == l {
			delete(s.shared, key)
		}
	}
	s.mu.Unlock()

	if hungUp || errors.Is(cause, errClosed) || s.ctx.Err() != nil {
		return
	}
	switch why, _ := l.explain(NotSent); why {
	case Unreachable, TimedOut:
		s.redialAt.Store(s.backend.clock() + int64(retryPause))
		s.suspect()
		s.greeted.Store(false) // It may come back as another version.
		wasDown := s.down.Swap(true)
		if !wasDown {
			s.backend.log.Error("shard is down", "shard", s.name, "addr", s.Addr(), "error", cause)
		}
	case Broken:
		s.greeted.Store(false) // A restart may be over before anyone dials.
		s.backend.Refresh()
	case Declined:
		s.redialAt.Store(s.backend.clock() + int64(retryPause))
		if refusal, ok := errors.AsType[*RefusalError](cause); ok && isFull(refusal.Reply) {
			s.backend.Notice(noticeFull)
		}
	default:
	}
}

const noticeFull = "Redis has turned a connection away; its maxclients must cover every client that blocks, " +
	"watches or subscribes, and a few links for each node"

func (s *Shard) suspect() {
	if !s.suspected.Load() {
		s.suspectedAt.Store(s.backend.clock())
		s.suspected.Store(true)
	}
	s.backend.Refresh()
}

// noteSilence tells the operator of a shard that clients have long been waiting for.
func (s *Shard) noteSilence() {
	if s.Up() && s.silentFor(patience) {
		s.mute.Store(true)
		s.suspect() // A reply may just have come, and the next one must still end this.
		s.backend.log.Error("shard does not answer; its clients wait", "shard", s.name, "addr", s.Addr())
	}
}

func (s *Shard) trust() {
	if s.suspected.Load() {
		s.suspected.Store(false)
		s.answeredAt.Store(s.backend.clock())
		wasDown, wasMute := s.down.Swap(false), s.mute.Swap(false)
		if wasDown || wasMute {
			s.backend.log.Info("shard is back", "shard", s.name)
		}
	}
}

// Silent reports whether the shard has answered nothing, not even a probe, for a while.
func (s *Shard) Silent() bool { return s.silentFor(2 * probeEvery) }

func (s *Shard) silentFor(d time.Duration) bool {
	return s.suspected.Load() && time.Duration(s.backend.clock()-s.suspectedAt.Load()) > d
}

// probeEvery is how often a shard in trouble is probed. A standalone one that is well gets every other probe.
const probeEvery = 250 * time.Millisecond

// tend closes idle links, and probes the shards.
func (b *Backend) tend(standalone bool) {
	probe, sweep := time.Tick(probeEvery), time.Tick(idleAfter)
	for tick := 0; ; tick++ {
		select {
		case <-b.ctx.Done():
			return
		case <-sweep:
			for _, s := range b.Topology().Shards {
				s.closeIdle()
			}
			if b.cluster != nil {
				b.cluster.closeIdleStrays()
			}
		case <-probe:
			for _, s := range b.Topology().Shards {
				s.noteSilence()
				if s.suspected.Load() || standalone && tick%2 == 1 {
					s.probe.send()
				}
			}
		}
	}
}

// A probe is a shard's one question about its role. The reply also shows that a shard
// in trouble is back, and that a node which only reads has been left with a replica.
type probe struct {
	shard *Shard
	busy  atomic.Bool
}

func (p *probe) send() {
	busy := p.busy.Swap(true)
	if !busy {
		p.shard.Send(p.shard.Own(2, 0), Reads, &Request{Wire: askRole, Owner: p})
	}
}

// Finish implements Owner.
func (p *probe) Finish(r *Request) {
	s := p.shard
	if isReplica(r.Reply) {
		s.mu.RLock()
		l := s.shared[sharing{s.Own(2, 0), Reads}]
		s.mu.RUnlock()
		if l != nil {
			l.foundReplica()
		}
	}
	p.busy.Store(false)
}
