package sqlwatch

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const maxTransactions = 10

// GroupingBy returns the grouping with a name: job, tenant, query, or none for all of them.
func GroupingBy(name string) Grouping {
	if by := map[string]Grouping{"job": ByJob, "tenant": ByTenant, "query": ByQuery}[name]; by != nil {
		return by
	}
	return ByAll
}

// Sampled reports whether anything is known of the load.
func (s Second) Sampled() bool {
	return slices.ContainsFunc(s.Hosts, func(h Sample) bool { return h.Error == "" })
}

// Report describes a store by its mean load, grouped by the whole of Who, and by how it is now.
// With no store's name, its advice is for someone who has no node.
func Report(load []Row, now Second, by Grouping) (apiv1.SQLStore, []apiv1.SQLRow) {
	store := apiv1.SQLStore{
		Name: now.Store, Load: rounded(Total(load)), Advice: advise(load, now),
		Hosts: []apiv1.SQLHost{}, Locks: []apiv1.SQLSession{}, Transactions: []apiv1.SQLSession{},
		Rules: []apiv1.SQLRule{},
	}
	for _, h := range now.Hosts {
		store.Hosts = append(store.Hosts, apiv1.SQLHost{
			Host: h.Host, Primary: h.Primary, Connections: h.Connections.Used, MaxConnections: h.Connections.Allowed,
			Error: h.Error, Warning: h.Warning,
		})
		store.Locks = append(store.Locks, lockTrees(h)...)
		for _, s := range h.Sessions {
			moreThanAStatement := s.State == IdleInTransaction || s.TransactionAge > s.Age+time.Second
			if s.TransactionAge >= time.Second && moreThanAStatement {
				store.Transactions = append(store.Transactions, s.Wire(h.Host))
			}
		}
	}
	slices.SortStableFunc(store.Transactions, func(a, b apiv1.SQLSession) int {
		return cmp.Compare(b.TransactionSeconds, a.TransactionSeconds)
	})
	store.Transactions = store.Transactions[:min(len(store.Transactions), maxTransactions)]

	rows := []apiv1.SQLRow{}
	for _, row := range Mean([]Second{{Rows: load}}, by) {
		for wait, load := range row.Waits {
			row.Waits[wait] = rounded(load)
		}
		rows = append(rows, apiv1.SQLRow{
			Store: now.Store, SQLWho: row.Wire(), Load: rounded(row.Load), Running: rounded(row.Running),
			Waiting: rounded(row.Waiting), Blocking: rounded(row.Blocking), Waits: row.Waits,
			OldestSeconds: rounded(row.Oldest.Seconds()),
		})
	}
	return store, rows
}

func rounded(x float64) float64 { return math.Round(x*1000) / 1000 }

// Wire returns it in the API's terms.
func (w Who) Wire() apiv1.SQLWho {
	return apiv1.SQLWho{Job: w.Job, Tenant: w.Tenant, App: w.App, Query: w.Query, ID: w.QueryID}
}

// Wire returns a session of a host in the API's terms.
func (s Session) Wire(host string) apiv1.SQLSession {
	s = s.Overall()
	return apiv1.SQLSession{
		Host: host, Session: s.ID, SQLWho: s.Who.Wire(), State: string(s.State), Blocks: s.Blocks,
		AgeSeconds: rounded(s.Age.Seconds()), TransactionSeconds: rounded(s.TransactionAge.Seconds()),
		Guessed: s.Guessed && s.Blocks > 0,
	}
}

// lockTrees lists each root and then those behind it, depth first. Like sessions that block nobody are listed once.
func lockTrees(h Sample) (list []apiv1.SQLSession) {
	behind := map[int64][]Session{}
	for _, s := range h.Sessions {
		if s.BlockedBy != 0 {
			behind[s.BlockedBy] = append(behind[s.BlockedBy], s)
		}
	}
	var add func(s Session, depth int)
	add = func(s Session, depth int) {
		list = append(list, s.Wire(h.Host))
		list[len(list)-1].Depth = depth
		listed := map[Who]int{}
		for _, waiter := range behind[s.ID] {
			leaf := len(behind[waiter.ID]) == 0
			if at, ok := listed[waiter.Who]; ok && leaf {
				list[at].Alike++
				continue
			}
			if leaf {
				listed[waiter.Who] = len(list)
			}
			add(waiter, depth+1)
		}
	}
	for _, s := range h.Sessions {
		if s.Blocks > 0 {
			add(s, 0)
		}
	}
	return list
}

// Stack returns the load of the steps that end at end, as the few heaviest series and one for the others.
// A step with none of the seconds is unknown.
func Stack(seconds []Second, by Grouping, end time.Time, step time.Duration, steps int) apiv1.SQLLoad {
	const maxSeries = 8
	buckets := make([][]Second, steps)
	var shown []Second
	for _, s := range seconds {
		if i := steps - 1 - int(end.Sub(s.At)/step); i >= 0 && i < steps {
			buckets[i], shown = append(buckets[i], s), append(shown, s)
		}
	}
	load := apiv1.SQLLoad{
		End: end, StepSeconds: step.Seconds(), Known: make([]bool, steps), Series: []apiv1.SQLSeries{},
	}
	series := map[Who][]float64{}
	loaded := slices.DeleteFunc(Mean(shown, by), func(row Row) bool { return row.Load == 0 })
	for _, row := range Fold(loaded, maxSeries) {
		series[row.Who] = make([]float64, steps)
		load.Series = append(load.Series, apiv1.SQLSeries{SQLWho: row.Wire(), Load: series[row.Who]})
	}
	for i, bucket := range buckets {
		load.Known[i] = len(bucket) > 0
		for _, row := range Mean(bucket, by) {
			values := series[row.Who]
			if values == nil {
				values = series[Who{App: Others}]
			}
			if row.Load > 0 {
				values[i] = rounded(values[i] + row.Load)
			}
		}
	}
	return load
}
