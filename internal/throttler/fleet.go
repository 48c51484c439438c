package throttler

import (
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/throttler/pace"
)

// Report is what one node tells the others about one store, about once a second.
type Report struct {
	// Pacing has an entry for each signal that the node is pacing.
	Pacing map[string]pace.Report `json:"pacing,omitempty"`
	Apps   []apiv1.App            `json:"apps,omitempty"`
}

// Reports returns this node's reports by store, leaving out those with nothing to tell.
func (t *Throttler) Reports() map[string]Report {
	reports := make(map[string]Report)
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

// SetPeers replaces the other nodes' reports, by store. Leave out stale ones.
func (t *Throttler) SetPeers(reports map[string][]Report) {
	for _, s := range t.sortedStores() {
		s.mu.Lock()
		s.peerApps = nil
		pacing := make(map[string][]pace.Report)
		for _, report := range reports[s.name] {
			s.peerApps = append(s.peerApps, report.Apps...)
			for name, r := range report.Pacing {
				pacing[name] = append(pacing[name], r)
			}
		}
		for _, sig := range s.signals {
			if sig.pacer != nil {
				sig.pacer.SetPeers(pacing[sig.Name])
			}
		}
		s.mu.Unlock()
	}
}
