package freno

import (
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/throttler"
)

const leader = "Leader"

func (h *handler) recentApps(r *http.Request) any {
	within, err := minutes(r, "lastMinutes")
	if err != nil {
		return err
	}
	type entry struct{ CheckedAtEpoch, MinutesSinceChecked int64 }
	recent := make(map[string]entry)
	for caller, at := range h.Throttler.Callers() {
		if age := time.Since(at).Truncate(time.Minute); within <= 0 || age <= within {
			recent[caller.App+"/"+caller.From] = entry{at.Unix(), int64(age.Minutes())}
		}
	}
	return recent
}

// metric returns the one signal that stands for a store: the first that is
// unknown, or else the first.
func metric(store apiv1.Store) apiv1.Signal {
	for _, signal := range store.Signals {
		if signal.Value == nil {
			return signal
		}
	}
	return store.Signals[0]
}

func (h *handler) aggregatedMetrics(r *http.Request) any {
	decimals := 6
	if r.URL.Query().Get("brief") == "true" {
		decimals = 3
	}
	metrics := make(map[string]string)
	for _, store := range h.Throttler.Status() {
		name := store.Type + "/" + store.Name
		if m := metric(store); m.Value == nil {
			metrics[name] = "error: " + m.Error
		} else {
			metrics[name] = strconv.FormatFloat(*m.Value, 'f', decimals, 64)
		}
	}
	return metrics
}

func (h *handler) metricsHealth(*http.Request) any {
	type entry struct {
		LastHealthyAt           time.Time
		SecondsSinceLastHealthy int64
	}
	health := make(map[string]entry)
	for _, store := range h.Throttler.Status() {
		if !store.HealthyAt.IsZero() {
			health[store.Type+"/"+store.Name] = entry{store.HealthyAt, int64(time.Since(store.HealthyAt).Seconds())}
		}
	}
	return health
}

func (h *handler) debugMetrics(*http.Request) any {
	vars := map[string]float64{"consensus.is_leader": 1, "consensus.is_healthy": 1}
	for _, c := range h.Throttler.Counts() {
		store := "." + c.Type + "." + c.Store
		for _, scope := range []string{"any", c.App, "any" + store, c.App + store} {
			vars["check."+scope+".total"] += float64(c.Checks)
			if c.Outcome != throttler.OK {
				vars["check."+scope+".error"] += float64(c.Checks)
			}
			if c.Outcome == throttler.Unknown {
				vars["check."+scope+".internal-error"] += float64(c.Checks)
			}
		}
	}
	for _, store := range h.Throttler.Status() {
		name := store.Type + "." + store.Name
		if m := metric(store); m.Value != nil {
			vars["aggregated."+name] = *m.Value
		}
		if !store.HealthyAt.IsZero() {
			vars["check."+name+".seconds_since_healthy"] = time.Since(store.HealthyAt).Truncate(time.Second).Seconds()
		}
	}
	total, failed := h.Throttler.Probes()
	vars["probes.total"], vars["probes.error"] = float64(total), float64(failed)
	for _, iv := range h.Interventions.Active(apiv1.KindDeny) {
		vars["throttled_states."+iv.Target] = throttler.DenyRatio(iv)
	}
	return vars
}

func (h *handler) consensusStatus(*http.Request) any {
	return map[string]any{
		"ServiceID": h.Node, "Healthy": true, "IsLeader": true, "Leader": h.Node, "State": leader,
		"Domain": "", "ShareDomain": "",
		"ShareDomainServices": nil, "ShareDomainServicesList": nil, "HealthyDomainServicesList": nil,
	}
}

func hostname(*http.Request) any {
	name, err := os.Hostname()
	if err != nil {
		return err
	}
	return name
}

// memcache names no server, which tells clients to ask over HTTP.
func memcache(*http.Request) any {
	return map[string]any{"MemcacheServers": []string{}, "MemcachePath": "freno"}
}
