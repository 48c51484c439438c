package backend

import (
	"context"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// An informant is a server that is asked about the topology, over a connection
// that is kept between questions. One goroutine uses it at a time.
type informant struct {
	backend  *Backend
	endpoint *endpoint
	conn     *conn
	release  func() bool // stops the backend's end from closing conn
}

// newInformant hangs up on the one that it replaces, if any.
func (b *Backend) newInformant(e *endpoint, replaced *informant) *informant {
	if replaced != nil {
		replaced.hangUp()
	}
	return &informant{backend: b, endpoint: e}
}

// informantPatience is short, so that a frozen informant cannot hide a failover.
const informantPatience = 400 * time.Millisecond

func (in *informant) ask(ctx context.Context, requests ...[]byte) ([]resp.Raw, error) {
	limit := informantPatience
	if in.backend.Topology() == nil { // At start-up there is nothing to fall back on.
		limit = in.backend.Patience()
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, errTimeout)
	defer cancel()
	if in.conn == nil {
		c, err := in.endpoint.dial(ctx)
		if err != nil {
			return nil, err
		}
		in.conn, in.release = c, context.AfterFunc(in.backend.ctx, c.close)
	}
	replies, err := in.conn.exchange(ctx, requests...)
	if err != nil {
		in.hangUp()
	}
	return replies, err
}

func (in *informant) hangUp() {
	if in.conn != nil {
		in.release()
		in.conn.close()
		in.conn = nil
	}
}
