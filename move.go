package heatsink

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
)

// MoveRequest asks for keys to move between standalone shards. Its Kind is
// "move" (a Tenant, To a shard), "spread" (a Tenant) or "rebalance".
type MoveRequest = apiv1.MoveRequest

// Move is a move of keys: its request, its State and its progress.
type Move = apiv1.Move

// Moves lists recent moves, the newest first, and the tenants that are Placed.
type Moves = apiv1.Moves

// checkTimeout is long because a move's check looks at every key of its shards.
const checkTimeout = time.Hour

// StartMove checks a move and queues it, unless it is a dry run. It returns
// when the check is done; follow the rest with [Client.Move]. If ctx has no
// deadline, it waits for an hour.
func (c *Client) StartMove(ctx context.Context, req MoveRequest) (Move, error) {
	ctx, cancel := clock.Within(ctx, checkTimeout)
	defer cancel()
	return call[Move](ctx, c, http.MethodPost, "/v1/moves", req)
}

// Moves returns the moves that are under way and the last ones that ended.
func (c *Client) Moves(ctx context.Context) (Moves, error) {
	return call[Moves](ctx, c, http.MethodGet, "/v1/moves", nil)
}

// Move returns one move.
func (c *Client) Move(ctx context.Context, id string) (Move, error) {
	return call[Move](ctx, c, http.MethodGet, "/v1/moves/"+url.PathEscape(id), nil)
}

// AbortMove asks for a move to be undone. One that has switched is refused,
// unless its target has come back without the keys.
func (c *Client) AbortMove(ctx context.Context, id string) (Move, error) {
	return call[Move](ctx, c, http.MethodPost, "/v1/moves/"+url.PathEscape(id)+"/abort", nil)
}

// ForceAbortMove asks for a move to end even if one of its shards is gone. One
// that has switched stays switched. If copies may be left on a shard, the move
// ends as failed, and its Error names the shard.
func (c *Client) ForceAbortMove(ctx context.Context, id string) (Move, error) {
	return call[Move](ctx, c, http.MethodPost, "/v1/moves/"+url.PathEscape(id)+"/abort?force=true", nil)
}

// ForgetNode stops moves from waiting for the named node, which must be gone
// for good. Moves wait for nodes only where Redis forbids cutting them off.
func (c *Client) ForgetNode(ctx context.Context, name string) error {
	return c.do(ctx, http.MethodDelete, "/v1/moves/nodes/"+url.PathEscape(name), nil, nil)
}
