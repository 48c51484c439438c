package fleet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// What one node holds of programs' reports.
	maxAppSources = 8192
	maxAppBytes   = 32 << 20
	// What it passes on to the others. With more, each source gives fewer keys and shards.
	sharedAppRows  = 8192
	sharedAppBytes = 256 << 10
)

// ErrFull refuses a report that a node has no room for.
var ErrFull = fmt.Errorf("this node holds its limit of %d sources or %d MiB of reports: report to another node", maxAppSources, maxAppBytes>>20)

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

// Apps holds what programs report of their Go packages. It is safe for concurrent use.
//
// Nodes pass on reports, not sums: behind a load balancer one program reports to
// many nodes, and only its latest report may count.
type Apps struct {
	store *state.Store
	table state.Table[[]byte]
	id    string

	mu             sync.Mutex
	heard          map[string]heard // by instance
	sources, bytes int              // in heard
}

// NewApps returns the reports of the node with this unique id.
func NewApps(store *state.Store, id string) *Apps {
	return &Apps{store: store, table: state.NewTable[[]byte](store, "live/apps", 1), id: id, heard: map[string]heard{}}
}

// Add takes a report in place of its instance's last one.
func (a *Apps) Add(now time.Time, r apiv1.AppReport) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.remove(r.Instance)
	h := heard{AppReport: r, at: now}
	sources, bytes := h.usage()
	if a.sources+sources > maxAppSources || a.bytes+bytes > maxAppBytes {
		return ErrFull
	}
	if sources > 0 {
		a.heard[r.Instance], a.sources, a.bytes = h, a.sources+sources, a.bytes+bytes
	}
	return nil
}

func (a *Apps) remove(instance string) {
	sources, bytes := a.heard[instance].usage()
	a.sources, a.bytes = a.sources-sources, a.bytes-bytes
	delete(a.heard, instance)
}

// own forgets the reports that are too old, and returns the rest.
func (a *Apps) own(now time.Time) []heard {
	a.mu.Lock()
	defer a.mu.Unlock()
	var list []heard
	for instance, h := range a.heard {
		if h.Age = now.Sub(h.at); h.Age > MaxAge {
			a.remove(instance)
		} else {
			list = append(list, h)
		}
	}
	return list
}

// Share forgets old reports, and shows the others to the other nodes. Call it every [Interval].
func (a *Apps) Share(ctx context.Context, now time.Time) error {
	own := a.own(now)
	if len(own) == 0 || !a.store.Shared() {
		return nil
	}
	sources := 0
	for _, h := range own {
		sources += len(h.Sources)
	}
	for depth := min(sharedAppRows/sources, apiv1.MaxAppShards); ; depth /= 4 {
		packed, err := pack(shorten(own, depth))
		if err != nil {
			return err
		}
		if len(packed) <= sharedAppBytes || depth == 0 {
			return a.store.Commit(ctx, a.table.Put(a.id, packed).WithTTL(MaxAge))
		}
	}
}

// shorten returns reports with the first few keys and shards of each source.
func shorten(reports []heard, depth int) []heard {
	reports = slices.Clone(reports)
	for i := range reports {
		sources := slices.Clone(reports[i].Sources)
		for j, s := range sources {
			sources[j].Keys, sources[j].Shards = s.Keys[:min(depth, len(s.Keys))], s.Shards[:min(depth, len(s.Shards))]
		}
		reports[i].Sources = sources
	}
	return reports
}

// Top adds up the fleet's reports, with keys chosen as by [Top]. If some nodes'
// cannot be read, it returns the rest with the error.
func (a *Apps) Top(now time.Time, by string, limit int) ([]apiv1.AppLoad, error) {
	latest := map[string]apiv1.AppReport{}
	take := func(reports []heard, since time.Duration) {
		for _, h := range reports {
			if known, ok := latest[h.Instance]; h.Age+since <= MaxAge && (!ok || h.Sequence > known.Sequence) {
				latest[h.Instance] = h.AppReport
			}
		}
	}
	take(a.own(now), 0)
	records, err := a.table.List("")
	for _, record := range records {
		if record.Key != a.id {
			var reports []heard
			err = errors.Join(err, unpack(record.Value, &reports))
			take(reports, now.Sub(record.Seen))
		}
	}
	return sumApps(slices.Collect(maps.Values(latest)), by, limit), err
}
