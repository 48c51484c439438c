package tenant

import (
	"github.com/heatsink/heatsink/internal/redis/call"
	"github.com/heatsink/heatsink/internal/redis/tenantkey"
)

// A capSet is the capped tenants. It is replaced, never changed.
type capSet struct {
	buckets map[string]*bucket
	// marks has a bit for each of them. Nearly all requests are other tenants', and need no more than that.
	marks [1 << 10]uint64
}

func newCapSet(buckets map[string]*bucket) *capSet {
	set := &capSet{buckets: buckets}
	for tenant := range buckets {
		mark := markOf([]byte(tenant))
		set.marks[mark/64] |= 1 << (mark % 64)
	}
	return set
}

// markOf hashes only the end of a name, where names differ most.
func markOf(tenant []byte) (mark uint16) {
	for _, c := range tenant[max(0, len(tenant)-4):] {
		mark = mark*31 + uint16(c)
	}
	return mark
}

// mayCharge is false if no call names a capped tenant's key.
func (set *capSet) mayCharge(calls []*call.Call, key *tenantkey.Pattern) bool {
	if len(set.buckets) == 0 {
		return false
	}
	for _, c := range calls {
		for _, at := range c.Keys {
			tenant, _ := key.Split(c.Args[at])
			if mark := markOf(tenant); set.marks[mark/64]&(1<<(mark%64)) != 0 {
				return true
			}
		}
	}
	return false
}
