package throttler

import (
	"cmp"
	"maps"
	"net/url"
	"slices"

	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// Hosts are the servers of one store.
type Hosts struct {
	Store, Type string
	Primary     *url.URL // may be nil
	Replicas    []*url.URL
}

// Hosts returns each store's hosts, as far as they are known now.
func (t *Throttler) Hosts() (all []Hosts) {
	for _, s := range t.sortedStores() {
		hosts, replicas := Hosts{Store: s.name, Type: s.options.Type, Primary: s.options.Primary}, map[string]*url.URL{}
		if at := s.located.Load(); at != nil {
			hosts.Primary = at.url
		}
		for _, name := range slices.Sorted(maps.Keys(s.groups)) {
			if list := s.groups[name].roster.Load(); list != nil {
				hosts.Primary = cmp.Or(list.primary, hosts.Primary)
				maps.Copy(replicas, list.hosts)
			}
		}
		if hosts.Primary != nil {
			delete(replicas, probe.Addr(hosts.Type, hosts.Primary))
		}
		for _, addr := range slices.Sorted(maps.Keys(replicas)) {
			hosts.Replicas = append(hosts.Replicas, replicas[addr])
		}
		all = append(all, hosts)
	}
	return all
}
