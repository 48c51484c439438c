package tenants

import (
	"context"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/internal/redis/tenant"
)

// An earlierReport is the part that bears on caps of what a node without boards writes and reads.
// During a rolling upgrade both kinds of node must count each other, or each would admit the whole cap.
type earlierReport struct {
	Node    apiv1.Node     `json:"node"`
	Tenants *tenant.Report `json:"tenants,omitempty"`
}

func (t *load) earlierReports() state.Table[fleet.Packed[earlierReport]] {
	return state.NewTable[fleet.Packed[earlierReport]](t.State, "live/reports", 1)
}

func (t *load) earlierUses() (uses []tenant.Uses) {
	records, _ := t.earlierReports().List("")
	for _, r := range records {
		report := r.Value.Value.Tenants
		if report != nil && fleet.IsEarlier(r.Key) && time.Since(r.Seen) <= fleet.MaxAge {
			uses = append(uses, report.Uses)
		}
	}
	return uses
}

// tellEarlier shows this node to those without boards, while there are any.
func (t *load) tellEarlier(ctx context.Context) {
	table := t.earlierReports()
	for range clock.Ticks(ctx, fleet.Interval) {
		if !slices.ContainsFunc(table.Keys(""), fleet.IsEarlier) {
			continue
		}
		report := earlierReport{Node: apiv1.Node{
			Name: t.Name, Version: t.Version, Notices: []string{"the load of nodes with a later Heatsink is left out"},
		}}
		if t.stage != nil {
			report.Tenants = &tenant.Report{Uses: t.stage.Uses()}
		}
		put := table.Put(fleet.Later+t.ID, fleet.Packed[earlierReport]{Value: report})
		_ = t.State.Commit(ctx, put.WithTTL(fleet.MaxAge)) // the next one takes its place
	}
}
