package throttler

import (
	"maps"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/throttler/pace"
)

// Report is what one node tells the others about one store, or the sum of what several do.
type Report struct {
	// Pacing has an entry for each signal that is being paced.
	Pacing map[string]pace.Report `json:"pacing,omitempty"`
	Apps   []apiv1.App            `json:"apps,omitempty"`
}

// Reports is a Report for each store.
type Reports map[string]Report

// Sum adds up several nodes' reports.
func Sum(all []Reports) Reports {
	sums := Reports{}
	for _, reports := range all {
		for store, r := range reports {
			sum := Report{make(map[string]pace.Report), mergeApps(append(sums[store].Apps, r.Apps...))}
			maps.Copy(sum.Pacing, sums[store].Pacing)
			for signal, more := range r.Pacing {
				sum.Pacing[signal] = sum.Pacing[signal].Plus(more).Head(MaxApps)
			}
			sum.Apps = sum.Apps[:min(len(sum.Apps), MaxApps)]
			sums[store] = sum
		}
	}
	return sums
}

// Reports returns this node's reports by store, leaving out those with nothing to tell.
func (t *Throttler) Reports() Reports {
	reports := Reports{}
	for _, s := range t.sortedStores() {
		s.mu.Lock()
		report := Report{Pacing: make(map[string]pace.Report), Apps: s.apps.active(time.Now())}
		for _, sig := range s.signals {
			if sig.pacer == nil {
				continue
			}
			if r, paced := sig.pacer.Report(); paced {
				report.Pacing[sig.Name] = r
			}
		}
		s.mu.Unlock()
		if len(report.Pacing)+len(report.Apps) > 0 {
			reports[s.name] = report
		}
	}
	return reports
}

// SetFleet replaces what is known of the other nodes: the fleet's sum, and this node's part in it.
func (t *Throttler) SetFleet(sum, own Reports) {
	for _, s := range t.sortedStores() {
		// The status has this node's own apps as they are now, so take their old figures out.
		apps := slices.Clone(sum[s.name].Apps)
		for _, app := range own[s.name].Apps {
			apps = append(apps, apiv1.App{Name: app.Name, Admitted: -app.Admitted, Refused: -app.Refused})
		}
		s.mu.Lock()
		s.peerApps = mergeApps(apps)
		for _, sig := range s.signals {
			if sig.pacer != nil {
				sig.pacer.SetFleet(sum[s.name].Pacing[sig.Name], own[s.name].Pacing[sig.Name])
			}
		}
		s.mu.Unlock()
	}
}
