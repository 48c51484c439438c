package backend

import (
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Inquire asks the shard about a command that the table lacks, since an upgrade or
// a module may have brought it. If so, Backend.Commands has it afterwards. It
// reports whether the shard said that it has no such command.
func (s *Shard) Inquire(name []byte) (absent bool) {
	b := s.backend
	if len(name) > command.MaxName {
		return true
	}
	if !b.Commands().Learned() { // COMMAND is forbidden.
		return false
	}
	entries, _ := s.read(s.ctx, resp.Command("COMMAND", "INFO", string(name))) // With no reply it is not absent.
	entry := entries.At(0)
	if entry == nil || entry.IsNull() {
		return entry != nil
	}
	for {
		old := b.Commands()
		if b.commands.CompareAndSwap(old, old.With(entry)) {
			return false
		}
	}
}

// Where returns the link's shard, and its client id there if Redis has told it.
func (l *Link) Where() (s *Shard, id string) {
	if c := l.conn.Load(); c != nil {
		id = c.id
	}
	return l.shard, id
}

// OwnAddrs returns the local addresses of the backend's connections to the shard,
// and of those that have just closed.
func (s *Shard) OwnAddrs() map[string]bool {
	addrs := map[string]bool{}
	for _, value := range s.endpoint.open.Range {
		addr, _ := value.(string)
		addrs[addr] = true
	}
	return addrs
}
