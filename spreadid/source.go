package spreadid

import (
	"context"
	"time"
)

// A Source gives generators their machine IDs. [Fixed] is one, and the Heatsink
// client's MachineIDs method returns another.
//
// Its one duty is never to grant overlapping leases on a machine ID to two
// holders, and to remember that across its own restarts.
type Source interface {
	// Acquire extends the lease that the caller holds, or grants a new one. The
	// lease must run for at least a second past both its own From and the request's.
	Acquire(ctx context.Context, req Request) (Lease, error)
	// Release ends a lease. Its Until has been moved back to just after the
	// last time stamped, and the time from there on may be granted again.
	Release(ctx context.Context, lease Lease) error
}

// A Lease is the sole right to stamp IDs with Machine and a time that is at or
// after From and before Until. It bounds the time in the IDs and not the time
// at which they are made, so it is safe whatever any clock says.
type Lease struct {
	Machine     int
	From, Until time.Time
	// Token tells the Source who holds the lease. It is never empty.
	Token string
}

// A Request asks a [Source] for a lease.
type Request struct {
	// Machines is how many machine IDs the layout has room for.
	Machines int
	// From is the earliest time that the generator still wants to stamp.
	From time.Time
	// Held is the lease to extend. It is zero in a generator's first request.
	Held Lease
}
