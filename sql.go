package heatsink

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// SQLTop is who is loading and blocking the SQL stores. Its Rows, heaviest first, each have a Job, Tenant, Query and
// Load. Each of its Stores has its Hosts, its trees of Locks, its old Transactions, its cancel Rules, and Advice.
type SQLTop = apiv1.SQLTop

// SQLLoad is a store's load over time, as Series that each have a Load for every step.
type SQLLoad = apiv1.SQLLoad

// CancelRule cancels the statements of a Store that have its Job, Tenant and Query, once they are AfterSeconds old.
// It also ends a matching transaction that is idle and blocks others; with Idle it does only that.
type CancelRule = apiv1.CancelRule

// SQLTrial has the Sessions that a cancel rule matches. The rule would stop each that has no reason to be Spared.
type SQLTrial = apiv1.SQLTrial

// SQLTop returns the last five seconds of a store, or with no name of all. By is "job", "tenant" or "query",
// or empty to tell rows apart by all three.
func (c *Client) SQLTop(ctx context.Context, store, by string) (SQLTop, error) {
	return call[SQLTop](ctx, c, http.MethodGet, "/v1/sql/top?"+url.Values{"store": {store}, "by": {by}}.Encode(), nil)
}

// SQLLoad returns the last ten minutes of a store, by "job", "tenant" or "query".
func (c *Client) SQLLoad(ctx context.Context, store, by string) (SQLLoad, error) {
	return call[SQLLoad](ctx, c, http.MethodGet, "/v1/sql/load/"+url.PathEscape(store)+"?by="+url.QueryEscape(by), nil)
}

// TryCancelRule returns what a rule would do now, and does nothing.
func (c *Client) TryCancelRule(ctx context.Context, rule CancelRule) (SQLTrial, error) {
	return call[SQLTrial](ctx, c, http.MethodPost, "/v1/sql/rules/try", rule)
}

// AddCancelRule puts a rule in force for a time or, with zero, until it is undone.
func (c *Client) AddCancelRule(
	ctx context.Context, rule CancelRule, reason string, lasts time.Duration,
) (Intervention, error) {
	req := rule.Request()
	return c.Intervene(ctx,
		InterventionRequest{Kind: req.Kind, Target: req.Target, Params: req.Params, Reason: reason, For: lasts})
}
