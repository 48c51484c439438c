package backend

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A Direct is one plain RESP2 connection, for a tool that has no Backend. It takes any server, and sends nothing
// unasked once it has signed in.
type Direct struct{ conn *conn }

// DialDirect connects to the server of a URL. If addr is not empty, it is that of another node of the same Cluster.
func DialDirect(ctx context.Context, url, addr string) (*Direct, error) {
	e, err := parseURL(url, nil)
	if err != nil {
		return nil, err
	}
	if addr != "" {
		e = e.at(addr)
	}
	c, err := e.dial(ctx)
	if err != nil {
		return nil, err
	}
	return &Direct{c}, nil
}

// Exchange is one round trip. After an error the connection is of no further use.
func (d *Direct) Exchange(ctx context.Context, requests ...[]byte) ([]resp.Raw, error) {
	return d.conn.exchange(ctx, requests...)
}

// Stream returns what Redis sends unasked, as after MONITOR, for a time or up to a size. It then closes the connection.
func (d *Direct) Stream(ctx context.Context, length time.Duration, size int) []byte {
	defer d.conn.abort()
	defer context.AfterFunc(ctx, d.conn.interrupt)()
	// Unlike hanging up, QUIT lets Redis tell of the command that it is busy with.
	quit := time.AfterFunc(length, func() { _, _ = d.conn.Write(resp.Command("QUIT")) })
	defer quit.Stop()
	rest, _ := io.ReadAll(io.LimitReader(d.conn, int64(size))) // Whatever ends it, what came before counts.
	return slices.Concat(d.conn.in.Bytes(), rest)
}

// Close ends the connection.
func (d *Direct) Close() { d.conn.close() }
