package dashboard

import (
	"fmt"
	"html/template"
	"math"
	"slices"
	"strings"

	"github.com/go-analyze/charts"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
)

// maxCharts bounds the drawing for a large fleet. Further signals are shown without one.
const maxCharts = 12

// A plot is a signal's last minute against its threshold.
type plot struct {
	Store string
	apiv1.Signal
	Chart template.HTML
}

// plotSignals puts the signals in trouble first.
func plotSignals(stores []apiv1.Store) (plots []plot, err error) {
	for _, store := range stores {
		for _, signal := range store.Signals {
			plots = append(plots, plot{Store: store.Name, Signal: signal})
		}
	}
	slices.SortStableFunc(plots, func(a, b plot) int { return urgency(b.State) - urgency(a.State) })
	for i := range plots[:min(len(plots), maxCharts)] {
		if plots[i].Chart, err = chart(plots[i].Signal); err != nil {
			return nil, fmt.Errorf("drawing %s of store %s: %w", plots[i].Name, plots[i].Store, err)
		}
	}
	return plots, nil
}

// chart draws nothing but numbers, because the library does not escape text.
func chart(s apiv1.Signal) (template.HTML, error) {
	n := len(s.History)
	if n == 0 {
		return "", nil
	}
	values, threshold, labels, top := make([]float64, n), make([]float64, n), make([]string, n), s.Threshold
	for i, value := range s.History {
		values[i], threshold[i], labels[i] = charts.GetNullValue(), s.Threshold, fmt.Sprintf("−%ds", n-i)
		if value != nil {
			values[i], top = max(*value, 0), max(top, *value)
		}
	}
	labels[n-1] = "now"

	// The library wants real colours. These stand for the style sheet's, which follow light and dark.
	var standIns []string
	colour := func(name string) charts.Color {
		red := uint8(len(standIns) + 1)
		standIns = append(standIns, fmt.Sprintf("rgb(%d,2,3)", red), "var(--"+name+")")
		return charts.ColorRGB(red, 2, 3)
	}
	line := colour("line")
	theme := charts.MakeTheme(charts.ThemeOption{
		BackgroundColor: colour("card"), TextColor: colour("faint"), AxisStrokeColor: line, AxisSplitLineColor: line,
		SeriesColors: []charts.Color{colour("bad"), colour("accent")},
	})

	opt := charts.NewLineChartOptionWithData([][]float64{threshold, values})
	opt.Theme, opt.Padding, opt.Symbol.Shape = theme, charts.NewBox(2, 10, 6, 2), charts.SymbolNone
	font := charts.FontStyle{FontSize: 9}
	opt.XAxis = charts.XAxisOption{Labels: labels, LabelCount: 3, BoundaryGap: new(false), LabelFontStyle: font}
	opt.YAxis = []charts.YAxisOption{{
		Min: new(0.0), Max: new(roundUp(top)), LabelCount: 3, LabelFontStyle: font,
		ValueFormatter: func(v float64) string { return human.SignalValue(s, &v) },
	}}
	painter := charts.NewPainter(charts.PainterOptions{
		OutputFormat: charts.ChartOutputSVG, Width: 420, Height: 150, Theme: theme,
	})
	if err := painter.LineChart(opt); err != nil {
		return "", err
	}
	svg, err := painter.Bytes()
	return template.HTML(strings.NewReplacer(standIns...).Replace(string(svg))), err
}

// roundUp returns a round number above n, so that the axis changes seldom.
func roundUp(n float64) float64 {
	if n <= 0 {
		return 1
	}
	step := 2 * math.Pow(10, math.Floor(math.Log10(n)))
	return step * (math.Floor(n/step) + 1)
}
