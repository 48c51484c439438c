package heatsink

import (
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Intervention is something that a person or Heatsink does to traffic. Its
// fields are ID, Kind, Target, Params, Actor, Reason, CreatedAt, ExpiresAt,
// which is zero if it lasts until undone, and Replaces.
type Intervention = apiv1.Intervention

// InterventionRequest describes an intervention to create.
type InterventionRequest struct {
	// Kind says what to do, such as "pin", "exclude" or "bypass".
	Kind string
	// Target is what to do it to: a key for "pin", in which \xNN stands for a
	// byte; a Redis glob for "exclude"; nothing for "bypass".
	Target string
	// Params holds settings particular to the kind.
	Params map[string]string
	// Reason is kept for whoever reads the history.
	Reason string
	// For is how long it lasts. Zero means until it is undone.
	For time.Duration
}

// Intervene creates an intervention, in place of any that has the same kind
// and target. That one comes back when this one expires, if it has time left.
// When Intervene returns, the intervention is stored, in force on this
// client's node, and on its way to the others.
func (c *Client) Intervene(ctx context.Context, req InterventionRequest) (Intervention, error) {
	return call[Intervention](ctx, c, http.MethodPost, "/v1/interventions", apiv1.InterventionRequest{
		Kind: req.Kind, Target: req.Target, Params: req.Params, Reason: req.Reason, ForSeconds: req.For.Seconds(),
	})
}

// Active lists the interventions in force, oldest first.
func (c *Client) Active(ctx context.Context) ([]Intervention, error) {
	list, err := call[apiv1.Interventions](ctx, c, http.MethodGet, "/v1/interventions", nil)
	return list.Interventions, err
}

// Undo removes an intervention and returns what it was.
func (c *Client) Undo(ctx context.Context, id string) (Intervention, error) {
	return call[Intervention](ctx, c, http.MethodDelete, "/v1/interventions/"+url.PathEscape(id), nil)
}

// Restore is Undo that also brings back what the intervention replaced. It works after a plain Undo too.
func (c *Client) Restore(ctx context.Context, id string) (Intervention, error) {
	return call[Intervention](ctx, c, http.MethodDelete, "/v1/interventions/"+url.PathEscape(id)+"?restore=true", nil)
}
