// Package shell weighs shells' load against their capacity, and tells HAProxy
// which shell each tenant is in.
package shell

import (
	"cmp"
	"maps"
	"slices"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// maxMoves is how many moves are suggested for one shell.
const maxMoves = 5

// A Shell is what is known of one. Loads are in requests a minute.
type Shell struct {
	apiv1.Shell
	// Buffer marks one that only takes the overflow of jobs, and is no home.
	Buffer bool
	// Busiest has the load of its busiest tenants.
	Busiest map[string]float64
	// QuietestShard is where a tenant's keys would go.
	QuietestShard string
}

// Advise suggests a home for new tenants, and moves that bring full shells
// under their capacity without filling another.
func Advise(shells []Shell) apiv1.Shells {
	advice := apiv1.Shells{Shells: []apiv1.Shell{}, Moves: []apiv1.ShellMove{}, Notices: []string{}}
	for _, s := range shells {
		s.Full, s.Shards = s.room() <= 0, append([]string{}, s.Shards...)
		advice.Shells = append(advice.Shells, s.Shell)
	}
	advice.NewTenants = roomiest(shells).Name
	shells = slices.Clone(shells) // their loads follow the moves
	for i := range shells {
		from := &shells[i]
		left := maps.Clone(from.Busiest)
		for moves := 0; from.room() <= 0 && moves < maxMoves; moves++ {
			to := roomiest(shells)
			tenant, ok := pick(left, -from.room(), to.room())
			if !ok {
				advice.Notices = append(advice.Notices, "shell "+from.Name+" stays full, as no other has room "+
					"for any of its busiest tenants: cap one, or add capacity")
				break
			}
			load := left[tenant]
			advice.Moves = append(advice.Moves, apiv1.ShellMove{
				Tenant: tenant, From: from.Name, To: to.Name, Shard: to.QuietestShard, Load: load,
			})
			from.Load, to.Load = from.Load-load, to.Load+load
			from.Buffer = true // Until the move is made, it has no room for others.
			delete(left, tenant)
		}
	}
	return advice
}

func (s *Shell) room() float64 { return s.Capacity - s.Load }

// roomiest returns the home with the most room, and then the fewest tenants.
// If none has room, it returns an empty shell.
func roomiest(shells []Shell) *Shell {
	best := new(Shell)
	for i := range shells {
		s := &shells[i]
		if !s.Buffer && s.room() > 0 && cmp.Or(cmp.Compare(s.room(), best.room()), best.Tenants-s.Tenants) > 0 {
			best = s
		}
	}
	return best
}

// pick returns, of the tenants that fit in room, the smallest that is more than excess, or else the largest.
func pick(loads map[string]float64, excess, room float64) (tenant string, ok bool) {
	byLoad := func(a, b string) int { return cmp.Or(cmp.Compare(loads[a], loads[b]), cmp.Compare(a, b)) }
	for _, name := range slices.SortedFunc(maps.Keys(loads), byLoad) {
		if loads[name] >= room {
			break
		}
		tenant, ok = name, true
		if loads[name] > excess {
			break
		}
	}
	return tenant, ok
}
