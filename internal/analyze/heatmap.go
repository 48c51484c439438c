package analyze

import (
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"io"
	"math"
	"slices"
)

// The picture's geometry, in pixels.
const (
	plotWidth  = 672
	plotHeight = 432
	barWidth   = 80
)

//go:embed heatmap.svg
var heatmapTemplate string

// heatmap is what the template draws. Positions are relative to the plot.
type heatmap struct {
	Headline []string
	Caption  string
	Timed    bool
	Cells    []box
	Bars     []box
	Legend   []box
	Rows     []label
	Columns  []label
	Shares   []label
	Most     int
}

type box struct {
	X, Y, W, H float64
	Fill, Tip  string
}

type label struct {
	At   float64
	Text string
}

// WriteSVG draws requests by key range and time under the report's headline. A
// hot key shows as a line, a tenant as a band, and keys that follow time as a diagonal.
func (t *Trace) WriteSVG(w io.Writer, r Report) error {
	if len(t.requests) == 0 {
		return errors.New("no request names a key, so there is no heat map to draw")
	}
	// With fewer than a few requests to a cell, chance would draw the picture.
	side := int(math.Sqrt(float64(len(t.requests)) / 4))
	rows, columns := min(max(side, 8), 48, len(t.keys)), min(max(side, 8), 96, len(t.requests))
	if t.timed { // or a log timed in whole seconds would come out striped
		moments := slices.CompactFunc(slices.Clone(t.requests), func(a, b request) bool { return a.at == b.at })
		columns = min(columns, len(moments))
	}
	counts := t.grid(rows, columns)

	m := heatmap{
		Timed:    t.timed,
		Headline: wrap(r.Headline(), 100),
		Caption:  r.Extent() + ". Each row is a range with an equal number of keys; dates are in UTC.",
	}
	t.drawCells(&m, counts)
	t.drawAxes(&m, rows)
	for i := range 10 {
		m.Legend = append(m.Legend, box{X: float64(16 * i), W: 16, H: 10, Fill: colour(math.Pow(float64(i+1)/10, 2))})
	}
	return template.Must(template.New("").Parse(heatmapTemplate)).Execute(w, m)
}

func (t *Trace) grid(rows, columns int) [][]int {
	counts := make([][]int, rows)
	for row := range counts {
		counts[row] = make([]int, columns)
	}
	for i, r := range t.requests {
		across := fraction(i, len(t.requests))
		if t.timed {
			across = float64(r.at-t.requests[0].at) / float64(t.span())
		}
		counts[int(r.key)*rows/len(t.keys)][max(0, min(int(across*float64(columns)), columns-1))]++
	}
	return counts
}

// firstKey returns the first key in a row, or the number of keys for the row past the last.
func (t *Trace) firstKey(row, rows int) int32 { return int32((row*len(t.keys) + rows - 1) / rows) }

func (t *Trace) drawCells(m *heatmap, counts [][]int) {
	rows := len(counts)
	width, height := plotWidth/float64(len(counts[0])), plotHeight/float64(rows)
	totals := make([]int, rows)
	for row, cells := range counts {
		m.Most = max(m.Most, slices.Max(cells))
		for _, n := range cells {
			totals[row] += n
		}
	}
	busiest := slices.Max(totals)
	for row, cells := range counts {
		y := float64(row) * height
		for column, n := range cells {
			if n > 0 {
				fill := colour(fraction(n, m.Most))
				m.Cells = append(m.Cells, box{X: float64(column) * width, Y: y, W: width, H: height, Fill: fill})
			}
		}
		share := fmt.Sprintf("%.1f%%", 100*fraction(totals[row], len(t.requests)))
		first, last := t.keyText(t.firstKey(row, rows)), t.keyText(t.firstKey(row+1, rows)-1)
		m.Bars = append(m.Bars, box{
			Y: y, W: barWidth * fraction(totals[row], busiest), H: height,
			Tip: fmt.Sprintf("%s to %s: %s", first, last, share),
		})
		if totals[row] == busiest && m.Shares == nil {
			m.Shares = []label{{y + height/2, share}}
		}
	}
}

func (t *Trace) drawAxes(m *heatmap, rows int) {
	for row := 0; row < rows; row += (rows + 15) / 16 {
		m.Rows = append(m.Rows, label{plotHeight * fraction(row, rows), shorten(t.keyText(t.firstKey(row, rows)), 30)})
	}
	for quarter := range int64(5) {
		text := fmt.Sprint(t.total * quarter / 4)
		if t.timed {
			text = t.timeText(t.requests[0].at + int64(t.span())/4*quarter)
		}
		m.Columns = append(m.Columns, label{plotWidth * float64(quarter) / 4, text})
	}
}

// colour runs from pale yellow to dark red, and darkens all the way so that it
// reads without colour too. The square root keeps quiet ranges visible beside a hot one.
func colour(heat float64) string {
	stops := [][3]float64{{255, 247, 214}, {253, 196, 98}, {240, 112, 46}, {190, 30, 40}, {90, 8, 36}}
	at := math.Sqrt(heat) * float64(len(stops)-1)
	i := min(int(at), len(stops)-2)
	mix := func(c int) int { return int(stops[i][c] + (stops[i+1][c]-stops[i][c])*(at-float64(i))) }
	return fmt.Sprintf("#%02x%02x%02x", mix(0), mix(1), mix(2))
}

// shorten cuts out the middle, since keys differ at either end.
func shorten(text string, most int) string {
	runes := []rune(text)
	if len(runes) <= most {
		return text
	}
	return string(runes[:most/2]) + "…" + string(runes[len(runes)-most/2+1:])
}

// wrap breaks text into at most two lines of about width characters.
func wrap(text string, width int) []string {
	runes := []rune(text)
	if len(runes) <= width {
		return []string{text}
	}
	at := width
	for at > width/2 && runes[at] != ' ' {
		at--
	}
	return []string{string(runes[:at]), shorten(string(runes[at:]), width)}
}
