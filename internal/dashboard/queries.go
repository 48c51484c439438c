package dashboard

import (
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// A queriesPage is one SQL store.
type queriesPage struct {
	apiv1.SQLStore
	Stores  []string // all that could be shown
	By      string
	Seconds float64
	Rows    []apiv1.SQLRow
	Chart   chart
}

// Queries shows the store that the address names, or else the first. The node has it all in memory, so it is no feed.
func (v *view) Queries() reading[queriesPage] {
	top, err := v.node.Queries.SQLTop(v.ctx, "", "")
	if err != nil || len(top.Stores) == 0 {
		return readingOf(queriesPage{}, err)
	}
	page := queriesPage{SQLStore: top.Stores[0], By: v.query.Get("by"), Seconds: top.Seconds}
	if page.By != "tenant" && page.By != "query" {
		page.By = "job"
	}
	for _, store := range top.Stores {
		page.Stores = append(page.Stores, store.Name)
		if store.Name == v.query.Get("store") {
			page.SQLStore = store
		}
	}
	page.Rows = slices.DeleteFunc(top.Rows, func(row apiv1.SQLRow) bool { return row.Store != page.Name })
	load, err := v.node.Queries.SQLLoad(v.ctx, page.Name, page.By)
	page.Chart = loadChart(load, page.By)
	return readingOf(page, err)
}

// Cancel fills in the form for a rule on someone's statements.
func (p queriesPage) Cancel(w apiv1.SQLWho, idle bool) (string, error) {
	if idle {
		w.ID = ""
	}
	return object("kind", apiv1.KindCancel, "sql_store", p.Name, "job", writeName(apiv1.ExactClass(w.Job)),
		"tenant", writeName(w.Tenant), "query", w.ID, "idle", idle)
}
