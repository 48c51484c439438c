package keys

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/danielgtaylor/huma/v2"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/web"
)

const (
	// What one node holds of programs' reports.
	maxAppSources = 8192
	maxAppBytes   = 32 << 20
	// sharedAppBytes bounds what it passes on. With more, each source gives fewer keys and shards.
	sharedAppBytes = 256 << 10
)

// errFull refuses a report that a node has no room for.
var errFull = fmt.Errorf("this node holds its limit of %d sources or %d MiB of reports: report to another node",
	maxAppSources, maxAppBytes>>20)

// heard is a program's last report.
type heard struct {
	apiv1.AppReport
	Age time.Duration `json:"age"` // when it was passed on
	at  time.Time
}

// usage is what a report takes of a node's limits.
func (h heard) usage() (sources, bytes int) {
	const row = 96
	for _, s := range h.Sources {
		bytes += row + len(s.Kind) + len(s.Name)
		for _, k := range s.Keys {
			bytes += row + len(k.Key) + len(k.Shard)
		}
		for _, shard := range s.Shards {
			bytes += row + len(shard.Name)
		}
	}
	return len(h.Sources), bytes
}

// apps holds what programs report of their Go packages. It is safe for concurrent use.
//
// Nodes pass on reports, not sums: behind a load balancer one program reports to
// many nodes, and only its latest report may count.
type apps struct {
	board *fleet.Board[[]heard]

	mu             sync.Mutex
	heard          map[string]heard // by instance
	sources, bytes int              // in heard
}

func newApps(store *state.Store, node string) *apps {
	a := &apps{heard: map[string]heard{}}
	a.board = fleet.NewBoard(store, node, fleet.Reports[[]heard]{Name: "apps", Own: a.shared})
	return a
}

// add takes a report in place of its instance's last one.
func (a *apps) add(now time.Time, r apiv1.AppReport) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remove(r.Instance)
	h := heard{AppReport: r, at: now}
	sources, bytes := h.usage()
	if a.sources+sources > maxAppSources || a.bytes+bytes > maxAppBytes {
		return errFull
	}
	if sources > 0 {
		a.heard[r.Instance], a.sources, a.bytes = h, a.sources+sources, a.bytes+bytes
	}
	return nil
}

func (a *apps) remove(instance string) {
	sources, bytes := a.heard[instance].usage()
	a.sources, a.bytes = a.sources-sources, a.bytes-bytes
	delete(a.heard, instance)
}

// own forgets the reports that are too old, and returns the rest.
func (a *apps) own(now time.Time) []heard {
	a.mu.Lock()
	defer a.mu.Unlock()
	var list []heard
	for instance, h := range a.heard {
		h.Age = now.Sub(h.at)
		if h.Age > fleet.MaxAge {
			a.remove(instance)
		} else {
			list = append(list, h)
		}
	}
	return list
}

// shared returns what the other nodes are shown.
func (a *apps) shared() ([]heard, bool) {
	own := a.own(time.Now())
	for depth := apiv1.MaxAppShards; ; depth /= 2 {
		size := 0
		for i := range own {
			own[i].shorten(depth)
			_, bytes := own[i].usage()
			size += bytes
		}
		if size <= sharedAppBytes || depth == 0 {
			return own, len(own) > 0
		}
	}
}

// shorten keeps the first few keys and shards of each source.
func (h *heard) shorten(depth int) {
	h.Sources = slices.Clone(h.Sources)
	for i, s := range h.Sources {
		h.Sources[i].Keys, h.Sources[i].Shards = s.Keys[:min(depth, len(s.Keys))], s.Shards[:min(depth, len(s.Shards))]
	}
}

// top adds up the fleet's reports. The error says why it is only a part of them.
func (a *apps) top(ctx context.Context, now time.Time, by string, limit int) ([]apiv1.AppLoad, error) {
	others, partial := a.board.Others(ctx)
	latest := map[string]apiv1.AppReport{}
	for _, node := range append([]fleet.Entry[[]heard]{{Report: a.own(now)}}, others...) {
		for _, h := range node.Report {
			known, ok := latest[h.Instance]
			if h.Age+node.Age <= fleet.MaxAge && (!ok || h.Sequence > known.Sequence) {
				latest[h.Instance] = h.AppReport
			}
		}
	}
	return sumApps(slices.Collect(maps.Values(latest)), by, limit), partial
}

// serveApps takes the reports of programs that use the Go packages.
func (f *Feature) serveApps() {
	op := web.Op("POST /v1/reports", "report", "Report a program's hot keys and savings, for /v1/top")
	op.MaxBodyBytes = 4 << 20
	web.Action(f.env.Routes, op, func(_ context.Context, in *web.Body[apiv1.AppReport]) error {
		if err := f.apps.add(time.Now(), in.Body); err != nil {
			return huma.Error429TooManyRequests(err.Error())
		}
		return nil
	})
	f.env.Life.Go(f.apps.board.Run)
}
