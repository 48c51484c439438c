package heatsink

import (
	"cmp"
	"context"
	"net/http"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/spreadid"
)

// MachineIDs returns a source for [spreadid.New] that leases machine IDs from
// the server. IDs are unique among the generators of one pool, which must share
// a layout. An empty pool is "default".
//
// A lease lasts ten minutes and is renewed after five, so generators that are
// running outlast an outage of the server of up to five minutes.
func (c *Client) MachineIDs(pool string) spreadid.Source {
	return machineIDs{client: c, pool: cmp.Or(pool, "default")}
}

type machineIDs struct {
	client *Client
	pool   string
}

func (m machineIDs) Acquire(ctx context.Context, req spreadid.Request) (spreadid.Lease, error) {
	var lease apiv1.MachineLease
	err := m.client.do(ctx, http.MethodPost, "/v1/machine-ids/acquire", apiv1.MachineLeaseRequest{
		Pool: m.pool, Machines: req.Machines, From: req.From, Machine: req.Held.Machine, Token: req.Held.Token,
	}, &lease)
	return spreadid.Lease{Machine: lease.Machine, From: lease.From, Until: lease.Until, Token: lease.Token}, err
}

func (m machineIDs) Release(ctx context.Context, lease spreadid.Lease) error {
	return m.client.do(ctx, http.MethodPost, "/v1/machine-ids/release", apiv1.MachineLease{
		Pool: m.pool, Machine: lease.Machine, From: lease.From, Until: lease.Until, Token: lease.Token,
	}, nil)
}
