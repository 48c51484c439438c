package heatsink

import (
	"context"
	"net/http"
	"net/url"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/shard"
)

type (
	// CutoverRequest names a Tenant and the store that it goes To. From is needed
	// if the directory has no store for it. LeaseSeconds is 15 by default.
	CutoverRequest = apiv1.CutoverRequest
	// Cutover has the ID of a Tenant's way From one store To another.
	Cutover = apiv1.Cutover
	// CutoverStatus says whether the tenant's writes are Held in all Apps, and
	// otherwise names those that are Silent or still Writing.
	CutoverStatus = apiv1.CutoverStatus
)

// BeginCutover parks a tenant's jobs and asks apps to hold its writes. Call
// [Client.RenewCutover] until they are held, go on calling it while you copy
// the rows, and then call [Client.FinishCutover].
func (c *Client) BeginCutover(ctx context.Context, req CutoverRequest) (Cutover, error) {
	return call[Cutover](ctx, c, http.MethodPost, "/v1/cutovers", req)
}

// RenewCutover extends a cutover's lease. With forgetSilent the caller vouches
// that the apps which have not answered will never write again.
func (c *Client) RenewCutover(ctx context.Context, id string, forgetSilent bool) (CutoverStatus, error) {
	renewal := apiv1.CutoverRenewal{ForgetSilent: forgetSilent}
	return call[CutoverStatus](ctx, c, http.MethodPost, "/v1/cutovers/"+url.PathEscape(id)+"/renew", renewal)
}

// FinishCutover switches the directory and releases the tenant, unless the hold has lapsed at any time.
func (c *Client) FinishCutover(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodPost, "/v1/cutovers/"+url.PathEscape(id)+"/finish", nil, nil)
}

// AbortCutover releases the tenant where it was.
func (c *Client) AbortCutover(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, "/v1/cutovers/"+url.PathEscape(id), nil, nil)
}

// Follow implements [shard.Source].
func (c *Client) Follow(ctx context.Context, f shard.Follower) (*shard.Update, error) {
	in := apiv1.Follower{Name: f.Name, Version: f.Version}
	for _, ack := range f.Acks {
		in.Holds = append(in.Holds, apiv1.HoldAck(ack))
	}
	var out apiv1.FollowerUpdate
	err := c.do(ctx, http.MethodPut, "/v1/directory/followers/"+url.PathEscape(f.ID), in, &out)
	if err != nil || !out.Changed {
		return nil, err
	}
	update := &shard.Update{Version: out.Version, Whole: out.Whole, Homes: homesOf(out.Tenants)}
	for _, co := range out.Cutovers {
		update.Holds = append(update.Holds, shard.Hold{ID: co.ID, Tenant: co.Tenant, From: co.From, To: co.To})
	}
	return update, nil
}

// Unfollow implements [shard.Source].
func (c *Client) Unfollow(ctx context.Context, id string) error {
	return c.do(ctx, http.MethodDelete, "/v1/directory/followers/"+url.PathEscape(id), nil, nil)
}
