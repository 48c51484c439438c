// Package hbase makes calls to HBase's master and region servers.
//
// It uses gohbase's connections and messages, but not its client, which resends
// increments, cannot resume a scan, and has no bulk load. Routing and retrying
// are here instead.
package hbase

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/tsuna/gohbase/hrpc"
	"github.com/tsuna/gohbase/region"
	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
)

// The services that servers offer.
const (
	ClientService = "ClientService"
	AdminService  = "AdminService"
	masterService = "MasterService"
)

// Config says where a cluster is.
type Config struct {
	ZooKeeper []string
	ZNode     string
	User      string
	// Timeout bounds one call, and the time spent retrying after a first failure.
	Timeout time.Duration
}

// Client connects on first use. It is safe for concurrent use.
type Client struct {
	config Config
	// These are held while asking ZooKeeper and hbase:meta, so that many callers who miss the cache ask once.
	askingZooKeeper, askingMeta *semaphore.Weighted

	mu      sync.Mutex
	conns   map[endpoint]hrpc.RegionClient // nil after Close
	servers map[string]string              // addresses by znode
	regions map[string][]Region            // by table
	reached bool                           // whether ZooKeeper has ever answered
}

type endpoint struct{ addr, service string }

// NewClient returns a client that has yet to connect.
func NewClient(config Config) *Client {
	return &Client{
		config: config, askingZooKeeper: semaphore.NewWeighted(1), askingMeta: semaphore.NewWeighted(1),
		conns: map[endpoint]hrpc.RegionClient{}, servers: map[string]string{}, regions: map[string][]Region{},
	}
}

// Close closes every connection.
func (c *Client) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns {
		conn.Close()
	}
	c.conns = nil
}

// Call is a request and the place for its response.
type Call struct {
	Service, Method   string
	Request, Response proto.Message
	// Cells is the cell block sent with the request; ReplyCells came with the response.
	Cells, ReplyCells []byte
}

// Send makes one attempt at a call.
func (c *Client) Send(ctx context.Context, addr string, call *Call) error {
	conn, err := c.connect(ctx, endpoint{addr, call.Service})
	if err != nil {
		return err
	}
	a := &attempt{ctx: ctx, call: *call, result: make(chan hrpc.RPCResult, 1)}
	// The write can block on a stalled server. Closing the connection ends it.
	go conn.QueueRPC(a)
	timeout := time.NewTimer(c.config.Timeout)
	defer timeout.Stop()
	select {
	case result := <-a.result:
		if result.Error != nil {
			return classify(addr, result.Error)
		}
		proto.Reset(call.Response)
		proto.Merge(call.Response, result.Msg)
		call.ReplyCells = a.call.ReplyCells
		return nil
	case <-timeout.C:
		conn.Close()
		return lostError{fmt.Errorf("%s did not answer within %v", addr, c.config.Timeout)}
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (c *Client) connect(ctx context.Context, to endpoint) (hrpc.RegionClient, error) {
	// A second try tells a server that is down from a connection that died while idle.
	for range 2 {
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		c.mu.Lock()
		if c.conns == nil {
			c.mu.Unlock()
			return nil, engine.ErrClosed
		}
		conn := c.conns[to]
		if conn == nil {
			// gohbase can leave its read deadline set on an idle connection, so Send keeps time instead.
			const never = 100 * 365 * 24 * time.Hour
			client := region.NewClient(to.addr, region.ClientType(to.service), 1, 0, c.config.User, never, nil)
			conn = &serialDial{RegionClient: client, turn: semaphore.NewWeighted(1)}
			c.conns[to] = conn
		}
		c.mu.Unlock()

		dialing, cancel := context.WithTimeout(ctx, c.config.Timeout)
		err := conn.Dial(dialing)
		cancel()
		if err == nil {
			return conn, nil
		}
		c.mu.Lock()
		if c.conns[to] == conn && ctx.Err() == nil {
			delete(c.conns, to)
		}
		c.mu.Unlock()
	}
	return nil, Transient(fmt.Errorf("cannot connect to %s", to.addr))
}

// serialDial keeps Close from racing with gohbase's Dial, and lets a caller stop waiting for another's.
type serialDial struct {
	hrpc.RegionClient
	turn *semaphore.Weighted
}

func (s *serialDial) Dial(ctx context.Context) error {
	if err := s.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turn.Release(1)
	return s.RegionClient.Dial(ctx)
}

func (s *serialDial) Close() {
	_ = s.turn.Acquire(context.Background(), 1) // only a context can fail it
	defer s.turn.Release(1)
	s.RegionClient.Close()
}

// attempt is a Call as gohbase wants it. It is a copy, since gohbase may still
// be using it after Send has given up.
type attempt struct {
	hrpc.Call // the methods for routing, which a connection never calls
	ctx       context.Context
	call      Call
	result    chan hrpc.RPCResult
}

func (a *attempt) Name() string             { return a.call.Method }
func (a *attempt) Context() context.Context { return a.ctx }
func (a *attempt) ToProto() proto.Message   { return a.call.Request }
func (a *attempt) NewResponse() proto.Message {
	return a.call.Response.ProtoReflect().New().Interface()
}
func (a *attempt) ResultChan() chan hrpc.RPCResult { return a.result }
func (a *attempt) CellBlocksEnabled() bool         { return len(a.call.Cells) > 0 }

func (a *attempt) SerializeCellBlocks() (proto.Message, [][]byte, uint32) {
	return a.call.Request, [][]byte{a.call.Cells}, uint32(len(a.call.Cells))
}

func (a *attempt) DeserializeCellBlocks(_ proto.Message, cells []byte) (uint32, error) {
	a.call.ReplyCells = cells
	return uint32(len(cells)), nil
}

// classify turns gohbase's error, which has a server's exception only as text, into ours.
func classify(addr string, err error) error {
	_, thrown, ok := strings.Cut(err.Error(), "HBase Java exception ")
	if !ok {
		return lostError{fmt.Errorf("the connection to %s broke", addr)}
	}
	class, trace, _ := strings.Cut(thrown, ":\n")
	return NewException(class, trace)
}
