package apiv1

import (
	"slices"
	"time"
)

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

// Refused returns the requests a second that the tenant's cap refuses.
func (t TenantLoad) Refused() float64 {
	if t.Cap == nil {
		return 0
	}
	return t.Cap.Refused
}

// Sent returns the requests a second that the tenant sends, served or not.
func (t TenantLoad) Sent() float64 { return t.Requests + t.Refused() }

// HeldBack reports whether a cap is delaying or refusing the tenant's requests.
func (t TenantLoad) HeldBack() bool { return t.Cap != nil && t.Cap.Delayed+t.Cap.Refused > 0 }

// FirstTenants cuts a ranking down to n. Those that a cap holds back go last, since it is the cap that keeps them low.
func FirstTenants(ranking []TenantLoad, n int) []TenantLoad {
	excess := len(ranking) - n
	kept := make([]TenantLoad, 0, len(ranking))
	for _, t := range slices.Backward(ranking) {
		if excess > 0 && !t.HeldBack() {
			excess--
		} else {
			kept = append(kept, t)
		}
	}
	slices.Reverse(kept)
	return kept[:min(n, len(kept))]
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
