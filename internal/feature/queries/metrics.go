package queries

import (
	"github.com/heatsink/heatsink/internal/feature"
	"github.com/heatsink/heatsink/internal/sqlwatch"
)

// maxJobSeries bounds the label class of each store. Tenants and queries have no label, as they have no bound.
const maxJobSeries = 10

func (f *Feature) collect(s feature.Scrape) {
	s.Flag("sql_sampler", "1 on the node that samples the SQL stores for the fleet.", f.sampler.sampling())
	for _, r := range f.current() {
		second := r.Second
		f.rules.mu.Lock()
		cancelled := f.rules.cancelled[second.Store]
		f.rules.mu.Unlock()
		s.Counter("sql_cancels_total", "Statements and transactions that this node has ended.", float64(cancelled),
			"store", second.Store)
		for _, h := range second.Hosts {
			collectHost(s, h, "store", second.Store, "host", h.Host)
		}
		if second.Sampled() {
			collectLoad(s, second)
		}
	}
}

func collectHost(s feature.Scrape, h sqlwatch.Sample, labels ...string) {
	s.Flag("sql_sampled", "0 while a host's sessions cannot be sampled, and otherwise 1.", h.Error == "", labels...)
	if h.Error != "" {
		return
	}
	var blocked, oldest float64
	for _, session := range h.Sessions {
		blocked, oldest = blocked+float64(session.Blocks), max(oldest, session.TransactionAge.Seconds())
	}
	s.Gauge("sql_connections", "A host's connections in use.", float64(h.Connections.Used), labels...)
	s.Gauge("sql_connections_max", "The connections that a host allows.", float64(h.Connections.Allowed), labels...)
	s.Gauge("sql_blocked_sessions", "Sessions that wait for another's lock.", blocked, labels...)
	s.Gauge("sql_oldest_transaction_seconds", "The age of a host's oldest open transaction.", oldest, labels...)
}

func collectLoad(s feature.Scrape, second sqlwatch.Second) {
	waits := map[string]float64{sqlwatch.WaitCPU: 0}
	for _, row := range second.Rows {
		for wait, load := range row.Waits {
			waits[wait] += load
		}
	}
	for wait, load := range waits {
		s.Gauge("sql_load", "A store's mean number of busy sessions, by what their time goes on.", load,
			"store", second.Store, "wait", wait)
	}
	byJob := func(w sqlwatch.Who) sqlwatch.Who { return sqlwatch.Who{Job: w.Job} }
	for _, row := range sqlwatch.Fold(sqlwatch.Mean([]sqlwatch.Second{second}, byJob), maxJobSeries) {
		s.Gauge("sql_job_load", "The load of a store's heaviest classes of job. Untagged work has no class.",
			row.Load, "store", second.Store, "class", row.Job+row.App)
	}
}
