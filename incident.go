package heatsink

import (
	"context"
	"net/http"
	"net/url"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Incident is one spell of trouble, for the whole fleet. It has an ID, a Kind
// (such as "hot_key", "tenant_flood", "overloaded_store" or "unhealthy_store"),
// a Subject, a State ("open", "contained" or "ended"), a Summary, Evidence and a
// Timeline. Its Culprit, Suggestion and Action are nil until there is one.
type Incident = apiv1.Incident

// Incidents has the node's Autopilot mode, and the Incidents: those that have
// not ended and then the others, each newest first.
type Incidents = apiv1.Incidents

// Incidents lists the incidents that the fleet remembers.
func (c *Client) Incidents(ctx context.Context) (Incidents, error) {
	return call[Incidents](ctx, c, http.MethodGet, "/v1/incidents", nil)
}

// Incident returns one incident.
func (c *Client) Incident(ctx context.Context, id string) (Incident, error) {
	return call[Incident](ctx, c, http.MethodGet, "/v1/incidents/"+url.PathEscape(id), nil)
}

// ApplySuggestion creates the intervention that an incident suggests, and returns
// the incident. Its Action names the intervention, for [Client.Undo].
func (c *Client) ApplySuggestion(ctx context.Context, id string) (Incident, error) {
	return call[Incident](ctx, c, http.MethodPost, "/v1/incidents/"+url.PathEscape(id)+"/apply", nil)
}
