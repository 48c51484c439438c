package heatsink

import (
	"context"
	"net/http"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/shard"
)

// Assignment gives a Tenant a Shell, a Store or both. A nil one is kept as it
// is, and an empty one is taken away. Line, if set, is named by a refusal.
type Assignment = apiv1.Assignment

// Assigned counts the tenants that were Added, Changed, Removed and Unchanged.
type Assigned = apiv1.Assigned

// Directory returns a snapshot of the tenant directory.
func (c *Client) Directory(ctx context.Context) (*shard.Directory, error) {
	var list apiv1.Directory
	if err := c.do(ctx, http.MethodGet, "/v1/directory", nil, &list); err != nil {
		return nil, err
	}
	return shard.NewDirectory(homesOf(list.Tenants))
}

func homesOf(tenants []apiv1.Tenant) map[string]shard.Home {
	homes := make(map[string]shard.Home, len(tenants))
	for _, t := range tenants {
		homes[t.Tenant] = shard.Home{Shell: t.Shell, Store: t.Store}
	}
	return homes
}

// Assign changes the directory; it moves no data. If the server refuses one
// assignment, it makes none. After any other error, repeating the call is safe.
func (c *Client) Assign(ctx context.Context, assignments ...Assignment) (Assigned, error) {
	return call[Assigned](ctx, c, http.MethodPost, "/v1/directory", apiv1.Assignments{Tenants: assignments})
}
