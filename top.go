package heatsink

import (
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/heatsink/heatsink/internal/apiv1"
)

type (
	// Top is who is hot, summed over the nodes: the Total load, its Skew over the Shards, the top Keys, and the Nodes.
	// Apps has the load of the Go packages that report.
	Top = apiv1.Top
	// Load is traffic a second: Requests, Reads, Writes, Bytes, and the requests
	// that were Saved or, on a node that only observes, that it WouldSave.
	// Cost estimates their share of a shard's time.
	Load = apiv1.Load
	// KeyLoad is a Key's Load, its Shard, whether it is Hot, and the Actions taken.
	KeyLoad = apiv1.KeyLoad
	// ShardLoad is a shard's Name and Load.
	ShardLoad = apiv1.ShardLoad
	// Node is a proxy's Name, Mode, Clients, Load and Notices.
	Node = apiv1.Node
	// CommandLoad is a Command's Cost on one Shard, with the Keys and Clients of its large and slow calls.
	CommandLoad = apiv1.CommandLoad
	// KeyCost is a Key's part in a command's Cost.
	KeyCost = apiv1.KeyCost
	// ClientCost is a RedisClient's part in a command's Cost.
	ClientCost = apiv1.ClientCost
	// RedisClient is a connection's ID, Addr and Name.
	RedisClient = apiv1.RedisClient
	// SlowCall is a Command that took Redis some Seconds, and the Client that sent it.
	SlowCall = apiv1.SlowCall
	// Shards is the kind of Backend and its Shards.
	Shards = apiv1.Shards
	// Shard is a primary's Name, Addr, number of Slots and Load, and whether it is Up.
	Shard = apiv1.Shard
)

// TopOptions choose the keys that [Client.Top] returns.
type TopOptions struct {
	// Sort is "requests", the default, "reads", "writes", "bytes" or "cost".
	Sort string
	// Limit is the number of keys, up to 200. The default is 100.
	Limit int
}

// Top returns the hottest keys and each shard's load, over the whole fleet.
func (c *Client) Top(ctx context.Context, opts TopOptions) (Top, error) {
	return call[Top](ctx, c, http.MethodGet, "/v1/top?"+rankingQuery(opts.Sort, opts.Limit), nil)
}

func rankingQuery(sort string, limit int) string {
	query := url.Values{"sort": {sort}}
	if limit != 0 {
		query.Set("limit", strconv.Itoa(limit))
	}
	return query.Encode()
}

// Shards returns the Redis primaries behind the proxy.
func (c *Client) Shards(ctx context.Context) (Shards, error) {
	return call[Shards](ctx, c, http.MethodGet, "/v1/shards", nil)
}
