package dashboard

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const (
	heatStep    = 2 * time.Second
	heatColumns = 150
	heatShades  = 8 // as in the style sheet
	// A short history is drawn wider, until it has this many columns.
	heatFewest = 30
	heatRows   = 24
	// heatFloor keeps the noise of an idle fleet from looking hot.
	heatFloor = 100
)

// heatHistory is the requests a second that lately reached each shard, oldest first.
type heatHistory struct {
	mu      sync.Mutex
	columns []map[string]float64
}

func (h *heatHistory) add(shards []apiv1.ShardLoad) {
	column := make(map[string]float64, len(shards))
	for _, s := range shards {
		column[s.Name] = s.Reaching()
		if s.Down {
			column[s.Name] = 0
		}
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.columns = append(h.columns[max(0, len(h.columns)+1-heatColumns):], column)
}

// A heatMap has a row for each shard, and a column for each step.
type heatMap struct {
	Rows    []heatRow
	Columns int
	Span    time.Duration
	Peak    float64 // the load of the darkest shade
	Omitted int     // quiet shards that have no row
}

type heatRow struct {
	Name      string
	Now, Peak float64
	Runs      []heatRun
}

// A heatRun is neighbouring cells of one shade.
type heatRun struct{ X, Width, Shade int }

func (h *heatHistory) draw() heatMap {
	h.mu.Lock()
	columns := h.columns // add never changes a column, nor this part of the array
	h.mu.Unlock()

	m := heatMap{Columns: max(len(columns), heatFewest), Peak: heatFloor}
	m.Span = time.Duration(m.Columns) * heatStep
	peaks := map[string]float64{}
	for _, column := range columns {
		for name, load := range column {
			peaks[name], m.Peak = max(peaks[name], load), max(m.Peak, load)
		}
	}
	busiestFirst := func(a, b string) int { return cmp.Or(cmp.Compare(peaks[b], peaks[a]), cmp.Compare(a, b)) }
	names := slices.SortedFunc(maps.Keys(peaks), busiestFirst)
	m.Omitted = max(0, len(names)-heatRows)
	for _, name := range slices.Sorted(slices.Values(names[:len(names)-m.Omitted])) {
		row := heatRow{Name: name, Now: columns[len(columns)-1][name], Peak: peaks[name]}
		for i, column := range columns {
			x, shade := m.Columns-len(columns)+i, int(math.Ceil(heatShades*column[name]/m.Peak))
			if last := len(row.Runs) - 1; last >= 0 && row.Runs[last].Shade == shade {
				row.Runs[last].Width++
			} else {
				row.Runs = append(row.Runs, heatRun{X: x, Width: 1, Shade: shade})
			}
		}
		m.Rows = append(m.Rows, row)
	}
	return m
}
