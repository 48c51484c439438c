package dashboard

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// A chart is layers of bars, on a grid of one unit for each step and for each unit of the values.
// A template draws it, so that it stretches to any width, and names are escaped like all other text.
type chart struct {
	Label, Unit string
	Span        time.Duration
	Heights     []float64 // of all the layers, at each step
	Layers      []layer
	Unknown     []int // the steps in which nothing was sampled
	Threshold   *float64
	floor       float64 // the least that the axis shows
}

type layer struct {
	Name, Outline string
	Peak          float64
}

// add stacks a layer on the others.
func (c *chart) add(name string, values []float64) {
	var outline strings.Builder
	peak := 0.0
	for x, value := range values {
		if value > 0 {
			fmt.Fprintf(&outline, "M%d %.5gh1v%.5gh-1z", x, c.Heights[x], value)
			c.Heights[x] += value
			peak = max(peak, value)
		}
	}
	c.Layers = append(c.Layers, layer{name, outline.String(), peak})
}

// Top returns a round number above all that is drawn, so that the axis changes seldom.
func (c chart) Top() float64 {
	n := max(slices.Max(c.Heights), c.floor)
	if n <= 0 {
		return 1
	}
	step := 2 * math.Pow(10, math.Floor(math.Log10(n)))
	return step * (math.Floor(n/step) + 1)
}

// signalChart shows a signal's last minute against its threshold.
func signalChart(s apiv1.Signal) chart {
	c := chart{
		Label: "The last minute, against the threshold", Span: time.Duration(len(s.History)) * time.Second,
		Heights: make([]float64, len(s.History)), Threshold: &s.Threshold, floor: s.Threshold,
	}
	if s.Lag {
		c.Unit = "s"
	}
	values := make([]float64, len(s.History))
	for x, value := range s.History {
		if value == nil {
			c.Unknown = append(c.Unknown, x)
		} else {
			values[x] = *value
		}
	}
	c.add(s.Name, values)
	return c
}

func loadChart(load apiv1.SQLLoad, by string) chart {
	// A node that has just started shows a minute, not a sliver of ten.
	const leastSteps = 12
	first := max(min(slices.Index(load.Known, true), len(load.Known)-leastSteps), 0)
	known := load.Known[first:]
	c := chart{
		Label: "Load over time, by " + by, Heights: make([]float64, len(known)), floor: 0.9,
		Span: time.Duration(float64(len(known)) * load.StepSeconds * float64(time.Second)),
	}
	for _, series := range load.Series {
		values := series.Load[min(first, len(series.Load)):min(len(load.Known), len(series.Load))]
		c.add(layerName(series.SQLWho, by), values)
	}
	for x, sampled := range known {
		if !sampled {
			c.Unknown = append(c.Unknown, x)
		}
	}
	return c
}

func layerName(w apiv1.SQLWho, by string) string {
	if w.Query != "" {
		return w.ID + " " + human.Brief(w.Query)
	}
	return cmp.Or(human.SQLWho(w), "no "+by)
}
