package backend

import (
	"context"
	"errors"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// An objection is a node's reason why a move must not switch.
type objection struct{ move, why string }

// Object fails the move under t. It must come before the Vouch that lets Drain pass.
func (s *Shard) Object(t *Topology, why string) { s.objection.Store(&objection{t.Placement.Move, why}) }

// Objection returns what Object was told about the move under t, or "".
func (s *Shard) Objection(t *Topology) string {
	if o := s.objection.Load(); o != nil && o.move == t.Placement.Move {
		return o.why
	}
	return ""
}

// MayWithdraw reports false if Withdraw would have to close the connection.
func (l *Link) MayWithdraw(ctx context.Context) bool {
	c := l.conn.Load()
	if c == nil || c.unblock == nil {
		return c == nil // Nothing has been sent.
	}
	_, err := l.shard.Ask(ctx, resp.Command("CLIENT", "UNBLOCK", "9223372036854775807"), 1)
	refusal, refused := errors.AsType[*RefusalError](err)
	return !refused || refusal.passing()
}
