package proxy

import "sync"

// A crew serves the sessions that are ready, on as few goroutines as it can.
//
// A goroutine for each client costs two switches a request, each to a stack that the
// processor has forgotten. Here one goroutine usually serves all that are ready, in a row.
// A session may still block anywhere: while any is queued, one more worker is on
// its way, and that runs as soon as there is a core for it.
type crew struct {
	workers sync.WaitGroup

	mu     sync.Mutex
	called sync.Cond
	// The queue is linked through session.next.
	first, last *session
	summoned    bool // a worker has been woken or started, and has yet to run
	idle        int
	dismissed   bool
}

// maxIdle bounds the workers that are kept after many sessions have blocked at once.
const maxIdle = 1024

func newCrew() *crew {
	c := new(crew)
	c.called.L = &c.mu
	return c
}

// add never blocks.
func (c *crew) add(s *session) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.first == nil {
		c.first = s
	} else {
		c.last.next = s
	}
	c.last = s
	c.summon()
}

// summon needs c.mu.
func (c *crew) summon() {
	switch {
	case c.summoned:
	case c.idle > 0:
		c.idle--
		c.called.Signal()
	default:
		c.workers.Go(c.work)
	}
	c.summoned = true
}

func (c *crew) work() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		c.summoned = false
		for c.first != nil {
			s := c.first
			c.first, s.next = s.next, nil
			if c.first != nil {
				c.summon()
			}
			c.mu.Unlock()
			s.serve()
			c.mu.Lock()
		}
		c.last = nil
		if c.dismissed || c.idle == maxIdle {
			return
		}
		c.idle++
		c.called.Wait()
	}
}

// dismiss ends the workers, once there are no sessions.
func (c *crew) dismiss() {
	c.mu.Lock()
	c.dismissed = true
	c.called.Broadcast()
	c.mu.Unlock()
	c.workers.Wait()
}
