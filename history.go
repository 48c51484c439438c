package heatsink

import (
	"context"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// Event is one line of the history: At that time, an Actor took an Action for a Reason. The act was on an
// Intervention, or else on the Target, of which it changed Count.
type Event = apiv1.Event

// HistoryQuery picks events by Actor, Action, Kind, Text, People and Since. Limit and Before page through them.
type HistoryQuery = apiv1.HistoryQuery

// HistoryPage has Events, newest first. If there are older ones, its Next is the Before that gets them.
type HistoryPage = apiv1.History

// History lists who did what, newest first.
func (c *Client) History(ctx context.Context) ([]Event, error) {
	page, err := c.SearchHistory(ctx, HistoryQuery{})
	return page.Events, err
}

// SearchHistory returns one page of the history.
func (c *Client) SearchHistory(ctx context.Context, q HistoryQuery) (HistoryPage, error) {
	query := url.Values{
		"actor": {q.Actor}, "action": {q.Action}, "kind": {q.Kind}, "text": {q.Text}, "before": {q.Before},
		"people": {strconv.FormatBool(q.People)}, "limit": {strconv.Itoa(q.Limit)},
		"since": {q.Since.UTC().Format(time.RFC3339Nano)},
	}
	return call[HistoryPage](ctx, c, http.MethodGet, "/v1/history?"+query.Encode(), nil)
}
