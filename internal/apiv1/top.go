package apiv1

import "time"

// Load is traffic over the last second.
type Load struct {
	Requests  float64 `json:"requests_per_second" doc:"Reads and writes from clients, counted once for each key named."`
	Reads     float64 `json:"reads_per_second"`
	Writes    float64 `json:"writes_per_second"`
	Bytes     float64 `json:"bytes_per_second"`
	Saved     float64 `json:"saved_per_second" doc:"Requests that never reached Redis or, for a Go package, its database."`
	WouldSave float64 `json:"would_save_per_second" doc:"Requests that protection would have saved, on nodes that only observe."`
	Cost      float64 `json:"cost,omitempty" doc:"An estimate of the share of one shard's time that the requests take, where 1 is all of it. It includes cost_saved. Go packages have none."`
	CostSaved float64 `json:"cost_saved,omitempty" doc:"What the requests that never reached Redis would have cost."`
}

// LoadOf returns the load of some traffic, with no costs.
func LoadOf[T ~struct{ Reads, Writes, Bytes, Saved float64 }](traffic T) Load {
	r := AppRates(traffic)
	return Load{Requests: r.Reads + r.Writes, Reads: r.Reads, Writes: r.Writes, Bytes: r.Bytes, Saved: r.Saved}
}

// Add adds all of another load but its costs.
func (l *Load) Add(more Load) {
	l.Requests += more.Requests
	l.Reads += more.Reads
	l.Writes += more.Writes
	l.Bytes += more.Bytes
	l.Saved += more.Saved
	l.WouldSave += more.WouldSave
}

// Reaching returns the requests that reach Redis.
func (l Load) Reaching() float64 { return max(0, l.Requests-l.Saved) }

// Spent returns the cost of what reaches Redis.
func (l Load) Spent() float64 { return max(0, l.Cost-l.CostSaved) }

// Top is who is hot, summed over the nodes.
type Top struct {
	At     time.Time   `json:"at"`
	Total  Load        `json:"total"`
	Skew   float64     `json:"skew" doc:"What reaches the busiest shard, over the mean of all shards: 1 is even, and 0 is no load."`
	Shards []ShardLoad `json:"shards"`
	Keys   []KeyLoad   `json:"keys"`
	Nodes  []Node      `json:"nodes" doc:"The proxies. It is empty on a node that runs none."`
	Apps   []AppLoad   `json:"apps" doc:"The Go packages that report. Their load is not in the fields above."`

	CostSkew float64       `json:"cost_skew,omitempty" doc:"The same as skew, by cost."`
	Commands []CommandLoad `json:"commands,omitempty" doc:"The costliest first."`
	Slow     []SlowCall    `json:"slow,omitempty" doc:"The latest of the last ten minutes, newest first."`

	Tenants []TenantLoad `json:"tenants,omitempty" doc:"The busiest, if tenants.key is set."`
	Partial string       `json:"partial,omitempty" doc:"Why the figures are not those of the whole fleet, or are old."`
}

// ShardLoad is the traffic for one shard's keys.
type ShardLoad struct {
	Name string `json:"name"`
	Down bool   `json:"down,omitempty" doc:"In top: this node cannot reach it, so its requests fail or wait."`
	Load
}

// KeyLoad is the traffic for one key.
type KeyLoad struct {
	Key       string   `json:"key" doc:"Bytes that are not printable are written \\xNN."`
	Truncated bool     `json:"truncated,omitempty" doc:"Only the start of a very long key is given."`
	Shard     string   `json:"shard"`
	Hot       bool     `json:"hot"`
	Actions   []string `json:"actions" doc:"What Heatsink does about the key, or why it does nothing."`
	Load
}

// What a node does about hot keys.
const (
	ModeProtect = "protect"
	ModeObserve = "observe"
	ModeBypass  = "bypass"
)

// Node is one proxy of the fleet.
type Node struct {
	Name       string   `json:"name"`
	Version    string   `json:"version"`
	Mode       string   `json:"mode" enum:"protect,observe,bypass"`
	Threshold  float64  `json:"threshold_per_second"`
	Clients    int      `json:"clients"`
	SavedTotal uint64   `json:"saved_total" doc:"Requests that never reached Redis, since the node started."`
	AgeSeconds float64  `json:"age_seconds" doc:"How old its report is."`
	Notices    []string `json:"notices" doc:"What its operator should know."`
	Degraded   bool     `json:"degraded" doc:"A shard or the shared state is out of its reach, as a notice says."`
	Load
}

// Shards is where keys are placed.
type Shards struct {
	Backend   string  `json:"backend" enum:"shards,cluster,sentinel"`
	Shards    []Shard `json:"shards"`
	Twemproxy bool    `json:"twemproxy,omitempty" doc:"Keys are where twemproxy puts them, so no shard has slots."`
}

// Shard is one Redis primary.
type Shard struct {
	Name  string `json:"name"`
	Addr  string `json:"addr"`
	Slots int    `json:"slots" doc:"How many of the 16,384 it owns."`
	Up    bool   `json:"up" doc:"False from this node's failure to reach it until its next reply."`
	Load
}
