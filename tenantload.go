package heatsink

import (
	"context"
	"net/http"

	"github.com/heatsink/heatsink/internal/apiv1"
)

type (
	// Tenants ranks the Tenants, and gives the Total load and that of the Shards to compare them with.
	Tenants = apiv1.Tenants
	// TenantLoad is a Tenant's Load, its Share of all requests and of its Shards, its Shell and Store, and any Cap.
	TenantLoad = apiv1.TenantLoad
	// Shells lists the Shells, names the best for NewTenants, and suggests Moves out of those that are full.
	Shells = apiv1.Shells
)

// TenantOptions choose the tenants that [Client.Tenants] returns.
type TenantOptions struct {
	// Sort is "requests", the default, "reads", "writes", "bytes", "cost" or "share", a tenant's largest
	// share of a shard.
	Sort string
	// Limit is the number of tenants, up to 1,000. The default is 100.
	Limit int
}

// Tenants ranks tenants by their load over the whole fleet. To cap one, call
// [Client.Intervene] with the kind "cap", the tenant as the target, and a param
// "rate" such as "500/s".
func (c *Client) Tenants(ctx context.Context, opts TenantOptions) (Tenants, error) {
	return call[Tenants](ctx, c, http.MethodGet, "/v1/tenants?"+rankingQuery(opts.Sort, opts.Limit), nil)
}

// Shells returns each shell's load against its capacity.
func (c *Client) Shells(ctx context.Context) (Shells, error) {
	return call[Shells](ctx, c, http.MethodGet, "/v1/shells", nil)
}
