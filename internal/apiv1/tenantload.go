package apiv1

import "time"

// KindCap limits a tenant's requests over all nodes. The target is the tenant,
// written as by EscapeKey, and the one param is "rate", such as "500/s".
const KindCap = "cap"

// Tenants ranks tenants by their load, summed over the nodes.
type Tenants struct {
	At      time.Time    `json:"at"`
	Key     string       `json:"key" doc:"The pattern that finds a tenant in a key. If it is empty, no load is measured."`
	Total   Load         `json:"total" doc:"Of all keys, with a tenant or without."`
	Shards  []ShardLoad  `json:"shards" doc:"Likewise."`
	Tenants []TenantLoad `json:"tenants" doc:"The busiest first, and then idle ones that have a cap or a home."`
	Partial string       `json:"partial,omitempty" doc:"Why the figures are not those of the whole fleet, or are old."`
}

// TenantLoad is one tenant's traffic. Requests that its cap refused are not part of it.
type TenantLoad struct {
	Tenant string `json:"tenant" doc:"Bytes that are not printable are written \\xNN."`
	Shell  string `json:"shell,omitempty"`
	Store  string `json:"store,omitempty"`
	Load
	Share  float64       `json:"share" doc:"Its part of all requests, from 0 to 1."`
	Shards []TenantShard `json:"shards" doc:"The largest share first. Among many tenants, small shares are left out."`
	Cap    *TenantCap    `json:"cap,omitempty"`
}

// TenantShard is one tenant's traffic for one shard.
type TenantShard struct {
	Name  string  `json:"name"`
	Share float64 `json:"share" doc:"The tenant's part of the shard's requests, from 0 to 1."`
	Load
}

// TenantCap is a cap in force.
type TenantCap struct {
	ID      string  `json:"id" doc:"The intervention."`
	Rate    float64 `json:"rate_per_second"`
	Delayed float64 `json:"delayed_per_second" doc:"Requests that waited, and then ran."`
	Refused float64 `json:"refused_per_second"`
}
