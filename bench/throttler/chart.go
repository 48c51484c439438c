package main

import (
	"fmt"
	"math"
	"time"
)

// chart draws lag over time, with a panel for each pair of arms.
func chart(arms []*arm, duration time.Duration) []byte {
	const width, panel, left, right, top, bottom = 760, 210, 44, 16, 34, 28
	highest := 0.0
	for _, a := range arms {
		highest = max(highest, math.Ceil(a.peak(0, duration)))
	}
	svg := fmt.Appendf(nil, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#333">
<title>Replication lag with pacing and with plain on/off</title>
<rect width="100%%" height="100%%" fill="#fff"/>
`, width, panel*len(arms)/2)
	add := func(format string, args ...any) { svg = fmt.Appendf(svg, format, args...) }
	x := func(at time.Duration) float64 { return left + (width-left-right)*at.Seconds()/duration.Seconds() }

	for i, a := range arms {
		origin := float64(i / 2 * panel)
		y := func(lag float64) float64 { return origin + panel - bottom - (panel-top-bottom)*lag/highest }
		color, legend := "#1565c0", width-right
		if !a.paced {
			color, legend = "#d9730d", legend-60
			add(`<text x="%d" y="%.0f" font-weight="bold">Lag of a replica that applies about %d transactions a second</text>`+"\n", left, origin+20, a.capacity)
			for lag := 0.0; lag <= highest; lag += 2 {
				add(`<path d="M%d %.1fH%d" stroke="#e4e4e4"/><text x="%d" y="%.1f" text-anchor="end">%.0f s</text>`+"\n", left, y(lag), width-right, left-6, y(lag)+4, lag)
			}
			for at := time.Duration(0); at <= duration; at += 10 * time.Second {
				add(`<text x="%.0f" y="%.0f" text-anchor="middle">%.0f s</text>`+"\n", x(at), y(0)+16, at.Seconds())
			}
			add(`<path d="M%d %.1fH%d" stroke="#333" stroke-dasharray="4 4"/>`+"\n", left, y(1), width-right)
			add(`<text x="%d" y="%.0f" text-anchor="end">- - threshold</text>`+"\n", legend-60, origin+20)
		}
		add(`<text x="%d" y="%.0f" text-anchor="end" font-weight="bold" fill="%s">%s</text>`+"\n", legend, origin+20, color, a.policy())
		add(`<polyline fill="none" stroke="%s" stroke-width="1.5" points="`, color)
		for j := 0; j+1 < len(a.lag); j += 2 {
			add("%.0f,%.0f ", x(a.lag[j].at), y(max(a.lag[j].lag, a.lag[j+1].lag)))
		}
		add("\"/>\n")
	}
	return append(svg, "</svg>\n"...)
}
