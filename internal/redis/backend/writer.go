package backend

import "runtime"

// chunk is the most that one write carries, so that a long upload shows progress.
const chunk = 1 << 20

func (l *Link) write(c *conn) {
	var buf []byte
	for {
		select {
		case <-l.wake:
		case <-l.ctx.Done():
			return
		}
		// Let the clients that are ready to run add their requests. This waits
		// for nobody, and is where nearly all batching and merging comes from.
		runtime.Gosched()

		l.mu.Lock()
		if l.holding() {
			l.mu.Unlock()
			continue
		}
		var declined failure
		if l.shard.backend.linkName != "" {
			declined = l.vet()
		}
		buf = buf[:0]
		commands := 0
		for i := range l.out.slots {
			buf = l.out.slots[i].appendWire(buf)
			commands += l.out.slots[i].replies()
		}
		l.sent = append(l.sent, l.out.slots...)
		clear(l.out.slots)
		l.out.slots, l.out.open = l.out.slots[:0], l.out.open[:0]
		hungUp := l.hungUp
		l.mu.Unlock()

		declined.tell()
		l.shard.commands.Add(uint64(commands))
		for rest := buf; len(rest) > 0; {
			n, err := c.Write(rest[:min(len(rest), chunk)])
			if err != nil {
				// Redis may have said why it closed. The reader hears that, then the end.
				return
			}
			rest = rest[n:]
			if len(rest) > 0 {
				l.heard.Store(l.shard.backend.clock())
			}
		}
		if hungUp {
			c.closeWrite()
			return
		}
		if cap(buf) > chunk {
			buf = nil
		}
	}
}
