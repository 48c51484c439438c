package hbase

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"path"
	"strings"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/internal/fields"
	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// The znodes that name a server.
const (
	masterNode = "master"
	metaNode   = "meta-region-server"
)

// server returns the address in a znode.
func (c *Client) server(ctx context.Context, node string) (string, error) {
	if err := c.askingZooKeeper.Acquire(ctx, 1); err != nil {
		return "", context.Cause(ctx)
	}
	defer c.askingZooKeeper.Release(1)
	c.mu.Lock()
	addr, closed, reached := c.servers[node], c.conns == nil, c.reached
	c.mu.Unlock()
	if closed {
		return "", engine.ErrClosed
	}
	if addr != "" {
		return addr, nil
	}
	name, quorum := path.Join(c.config.ZNode, node), strings.Join(c.config.ZooKeeper, ",")
	data, err := c.readZNode(ctx, name)
	switch {
	case ctx.Err() != nil:
		return "", context.Cause(ctx)
	case errors.Is(err, zk.ErrNoNode):
		err = fmt.Errorf("ZooKeeper at %s has no %s: HBase is not running, or uses another parent znode", quorum, name)
	case err != nil:
		err = fmt.Errorf("cannot reach ZooKeeper at %s: %w", quorum, err)
	default:
		addr, err = parseZNode(data)
		if err != nil {
			err = fmt.Errorf("%s in ZooKeeper at %s: %w", name, quorum, err)
		}
	}
	if err != nil && reached {
		return "", Transient(err)
	} else if err != nil {
		return "", err // more likely a wrong address than an outage, so say so at once
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.servers[node], c.reached = addr, true
	return addr, nil
}

func (c *Client) readZNode(ctx context.Context, name string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, c.config.Timeout)
	defer cancel()
	// The library takes no context, but gives up once its socket is closed and it cannot dial again.
	dial := func(network, addr string, _ time.Duration) (net.Conn, error) {
		conn, err := (&net.Dialer{Timeout: 3 * time.Second}).DialContext(ctx, network, addr)
		if err == nil {
			context.AfterFunc(ctx, func() { _ = conn.Close() })
		}
		return conn, err
	}
	conn, _, err := zk.Connect(c.config.ZooKeeper, 30*time.Second,
		zk.WithDialer(dial), zk.WithLogger(log.New(io.Discard, "", 0)))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	data, _, err := conn.Get(name)
	return data, err
}

// parseZNode reads 0xFF, metadata behind its length, "PBUF", and a message whose first field is a server.
func parseZNode(data []byte) (string, error) {
	in := fields.Reader{Rest: data}
	magic, _ := in.Int(1), in.Sized(4)
	encoded, ok := bytes.CutPrefix(in.Rest, []byte("PBUF"))
	message, err := wire.Parse(encoded)
	var server pb.ServerName
	if magic != 0xff || !ok || err != nil || proto.Unmarshal(message.Bytes(1), &server) != nil {
		return "", errors.New("it does not name a server")
	}
	return net.JoinHostPort(server.GetHostName(), fmt.Sprint(server.GetPort())), nil
}
