package dashboard

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// Queries is what the page can ask about the SQL stores.
type Queries interface {
	SQLTop(ctx context.Context, store, by string) (apiv1.SQLTop, error)
	SQLLoad(ctx context.Context, store, by string) (apiv1.SQLLoad, error)
	TryCancelRule(context.Context, apiv1.CancelRule) (apiv1.SQLTrial, error)
}

// A queriesPage is one SQL store.
type queriesPage struct {
	apiv1.SQLStore
	Stores  []string // all that could be shown
	By      string
	Seconds float64
	Rows    []apiv1.SQLRow
	Chart   stack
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
	page.Chart = stackOf(load, page.By)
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

// A stack is a chart of layers, on a grid of one unit for each step and for each session.
type stack struct {
	Steps   int
	Top     float64
	Span    time.Duration
	Layers  []layer
	Unknown []int // the steps in which nothing was sampled
}

type layer struct {
	Name, Outline string
	Peak          float64
}

func stackOf(load apiv1.SQLLoad, by string) stack {
	// A node that has just started shows a minute, not a sliver of ten.
	const leastSteps = 12
	first := max(min(slices.Index(load.Known, true), len(load.Known)-leastSteps), 0)
	known := load.Known[first:]
	s := stack{Steps: len(known), Span: time.Duration(float64(len(known)) * load.StepSeconds * float64(time.Second))}
	if s.Steps == 0 {
		return s
	}
	heights := make([]float64, s.Steps)
	for _, series := range load.Series {
		l := layer{Name: layerName(series.SQLWho, by)}
		var outline strings.Builder
		for x, value := range series.Load[min(first, len(series.Load)):min(len(load.Known), len(series.Load))] {
			if value > 0 {
				fmt.Fprintf(&outline, "M%d %.3fh1v%.3fh-1z", x, heights[x], value)
				heights[x], l.Peak = heights[x]+value, max(l.Peak, value)
			}
		}
		l.Outline = outline.String()
		s.Layers = append(s.Layers, l)
	}
	for x, sampled := range known {
		if !sampled {
			s.Unknown = append(s.Unknown, x)
		}
	}
	s.Top = roundUp(max(slices.Max(heights), 0.9))
	return s
}

func layerName(w apiv1.SQLWho, by string) string {
	switch name := human.SQLWho(w); {
	case w.Query != "":
		return w.ID + " " + human.Brief(w.Query)
	case name != "":
		return name
	}
	return "no " + by
}
