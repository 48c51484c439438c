package heatsink

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/throttle"
)

// Store is a database that the throttler watches: its Name, Type and State, the
// Signals that it is judged by, and the Apps that lately checked it.
type Store = apiv1.Store

// Stores lists what the throttler watches, by name.
func (c *Client) Stores(ctx context.Context) ([]Store, error) {
	list, err := call[apiv1.Stores](ctx, c, http.MethodGet, "/v1/stores", nil)
	return list.Stores, err
}

// Check asks the throttler once whether an app may write to a store. It makes a
// Client a [throttle.Checker]; most programs want [throttle.Throttle.Wait].
func (c *Client) Check(ctx context.Context, req throttle.Request) (throttle.Verdict, error) {
	query := url.Values{"app": {req.App}}
	if req.LowPriority {
		query.Set("low", "true")
	}
	var v apiv1.Verdict
	err := c.do(ctx, http.MethodGet, "/v1/stores/"+url.PathEscape(req.Store)+"/check?"+query.Encode(), nil, &v)
	// A 4xx, unless it says to try again, will be the same the next time.
	e, ok := errors.AsType[*Error](err)
	if ok && e.Status/100 == 4 && e.Status != http.StatusTooManyRequests && e.Status != http.StatusRequestTimeout {
		err = rejection{e}
	}
	return throttle.Verdict{
		OK: v.OK, Reason: v.Reason, Signal: v.Signal, Host: v.Host, Value: v.Value, Threshold: v.Threshold,
		Wait: time.Duration(v.WaitSeconds * float64(time.Second)),
	}, err
}

// rejection matches [throttle.ErrRejected] without adding to the text.
type rejection struct{ error }

func (r rejection) Unwrap() []error { return []error{r.error, throttle.ErrRejected} }
