package dashboard

import (
	"html/template"
	"maps"
	"net/url"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// A historyPage is the events that the address asks for.
type historyPage struct {
	apiv1.History
	Query url.Values
	// Older and Newest are the addresses of other pages with the same filters, if there are any.
	Older, Newest template.URL
}

func (v *view) History() historyPage {
	q := apiv1.HistoryQuery{
		Actor: v.query.Get("actor"), Action: v.query.Get("action"), Text: v.query.Get("text"),
		Kind: v.query.Get("kind"), People: v.query.Has("people"), Before: v.query.Get("before"), Limit: maxRows,
	}
	if since, err := time.ParseDuration(v.query.Get("since")); err == nil {
		q.Since = v.at.Add(-since)
	}
	page := historyPage{History: v.node.Interventions.Search(q), Query: v.query}
	filters := url.Values{}
	maps.Copy(filters, v.query)
	filters.Del("fresh")
	filters.Del("before")
	if q.Before != "" {
		page.Newest = address(filters)
	}
	if page.Next != "" {
		filters.Set("before", page.Next)
		page.Older = address(filters)
	}
	return page
}

func address(query url.Values) template.URL { return template.URL("#history?" + query.Encode()) }

// Latest returns the last few events.
func (v *view) Latest() []apiv1.Event {
	return v.node.Interventions.Search(apiv1.HistoryQuery{Limit: 10}).Events
}
