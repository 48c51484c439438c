package keys

import (
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/feature"
)

// Commands counts those that clients have sent to the proxy.
func (f *Feature) Commands() uint64 {
	if f.proxy == nil {
		return 0
	}
	return f.proxy.server.Stats().Commands
}

// collect gives the proxy's metrics. No label may hold a key.
func (p *redisProxy) collect(s feature.Scrape) {
	stats := p.server.Stats()
	s.Gauge("proxy_clients", "Redis clients connected now.", float64(stats.Clients))
	s.Counter("proxy_connections_total", "Redis clients accepted.", float64(stats.Connections))
	s.Counter("proxy_rejected_connections_total", "Redis clients refused at max_clients.", float64(stats.Rejected))
	s.Counter("proxy_protocol_errors_total", "Redis clients closed for a malformed request.", float64(stats.Malformed))
	s.Counter("proxy_commands_total", "Commands received from clients.", float64(stats.Commands))
	for _, series := range p.server.Series() {
		s.Histogram("proxy_request_duration_seconds", "Time from reading a request to having its reply.",
			series.Count, series.Seconds, series.Within, "shard", series.Shard, "kind", series.Kind)
		for cause, count := range series.Errors {
			s.Counter("proxy_request_errors_total", "Requests that were answered with an error.", float64(count),
				"shard", series.Shard, "kind", series.Kind, "cause", cause)
		}
	}

	report := p.stage.Report()
	for _, shard := range p.Backend.Topology().Shards {
		s.Flag("shard_up", "0 while the shard cannot be reached or does not answer.", shard.Up(), "shard", shard.Name())
		s.Counter("shard_commands_total", "Commands sent to the shard.", float64(shard.Commands()), "shard",
			shard.Name())
	}
	s.Gauge("shard_skew", "Requests that reach the busiest shard, over the mean of all shards.", report.Summary.Skew())

	hot := 0.0
	for _, k := range report.Summary.Keys {
		if k.Hot {
			hot++
		}
	}
	s.Gauge("hot_keys", "Keys that this node's own traffic makes hot, among the few hundred busiest.", hot)
	current, _ := p.hot.mode()
	for _, mode := range []string{apiv1.ModeProtect, apiv1.ModeObserve, apiv1.ModeBypass} {
		s.Flag("hot_mode", "1 for the mode in force.", mode == current, "mode", mode)
	}
	totals := report.Totals
	saved := map[string]uint64{"cached": totals.Cached, "coalesced": totals.Coalesced, "combined": totals.Combined}
	for by, count := range saved {
		s.Counter("hot_saved_total", "Requests that never reached Redis.", float64(count), "by", by)
	}
	s.Counter("hot_would_save_total", "Requests that protection would have saved, in observe mode.",
		float64(totals.WouldSave))
	s.Counter("hot_lease_waits_total", "Misses that waited for another caller's value, and got it.",
		float64(totals.LeaseWaits))
	s.Counter("hot_invalidations_total", "Invalidations of hot keys that Redis sent.", float64(totals.Invalidations))
	s.Counter("hot_blocked_total", "Commands and transactions that a block refused.", float64(p.blocks.Refused()))
	s.Gauge("hot_cache_bytes", "Memory held by cached replies.", float64(totals.CacheBytes))
}
