// Package idlease leases machine IDs to generators of spreading IDs.
//
// Each machine ID has a mark: the latest time that anyone may have stamped with
// it. A lease starts at or after the mark and moves it, in one conditional
// write, so leases never overlap whatever the clocks say. The server's clock
// only decides which machine IDs are worth offering.
package idlease

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	term = 10 * time.Minute
	// maxAhead keeps a client with a wrong clock from using up a machine ID's future.
	maxAhead = time.Hour
	// handover is how far ahead of the clock a released machine ID may be and
	// still be offered. A generator ends a tick or two ahead, and a tick may be a second.
	handover = 5 * time.Second
	// maxRecords bounds all pools together. Records stay for good, as they hold the marks.
	maxRecords = 1 << 16
)

var (
	// ErrFull means that there is no machine ID to give.
	ErrFull = errors.New("no machine ID is free")
	// ErrClockAhead means that the client asked for a time too far in the server's future.
	ErrClockAhead = errors.New("the client's clock is ahead of the server's")
)

// A record is the last lease on one machine ID. Until is its mark.
type record struct {
	From  time.Time `json:"from"`
	Until time.Time `json:"until"`
	Token string    `json:"token,omitempty"` // empty once released
}

func (r record) heldBy(token string) bool { return token != "" && r.Token == token }

func (r record) freeAt() time.Time {
	if r.Token == "" {
		return r.Until.Add(-handover)
	}
	return r.Until
}

// Pools holds every pool's leases. It is safe for concurrent use, by any number of nodes.
type Pools struct {
	store   *state.Store
	records state.Table[record]
	now     func() time.Time
	// turn admits one change at a time. A fleet that starts at once would
	// otherwise race for the lowest free machine ID, and all but one try again.
	turn chan struct{}
}

// New returns the pools kept in store.
func New(store *state.Store, now func() time.Time) *Pools {
	return &Pools{store: store, records: state.NewTable[record](store, "machine-ids", 1), now: now,
		turn: make(chan struct{}, 1)}
}

// Acquire extends the lease that req names if the caller still holds it, and
// otherwise leases the lowest free machine ID.
func (p *Pools) Acquire(ctx context.Context, req apiv1.MachineLeaseRequest) (apiv1.MachineLease, error) {
	var lease apiv1.MachineLease
	err := p.update(ctx, func() ([]state.Op, error) {
		now := p.now()
		if gap := req.From.Sub(now); gap > maxAhead {
			return nil, fmt.Errorf("%w by %s; set whichever is wrong", ErrClockAhead, gap.Round(time.Second))
		}
		machine, last, err := p.choose(req, now)
		if err != nil {
			return nil, err
		}
		next := last.Value
		if !next.heldBy(req.Token) {
			next.From, next.Token = latest(req.From, next.Until), rand.Text()
		}
		next.Until = latest(next.Until, now.Add(term), req.From.Add(term))
		lease = apiv1.MachineLease{
			Pool: req.Pool, Machine: machine, From: next.From, Until: next.Until, Token: next.Token,
		}
		return []state.Op{p.records.Put(last.Key, next).IfRev(last.Rev)}, nil
	})
	if err != nil {
		return apiv1.MachineLease{}, err
	}
	return lease, nil
}

func (p *Pools) choose(req apiv1.MachineLeaseRequest, now time.Time) (int, state.Record[record], error) {
	r, err := p.records.Get(key(req.Pool, req.Machine))
	if err != nil || r.Value.heldBy(req.Token) && req.Machine < req.Machines {
		return req.Machine, r, err
	}
	var soonest time.Time
	for machine := range req.Machines {
		r, err = p.records.Get(key(req.Pool, machine))
		if err != nil {
			return 0, r, err
		}
		if r.Rev == 0 && len(p.records.Keys("")) >= maxRecords {
			return 0, r, fmt.Errorf("%w: the server's pools already hold the limit of %d", ErrFull, maxRecords)
		}
		free := r.Value.freeAt()
		if !free.After(now) {
			return machine, r, nil
		}
		if machine == 0 || free.Before(soonest) {
			soonest = free
		}
	}
	return 0, r, fmt.Errorf("%w: all %d in pool %q are leased; the first lease ends in %s unless it is renewed",
		ErrFull, req.Machines, req.Pool, soonest.Sub(now).Round(time.Second))
}

// Release frees a machine ID from lease.Until on. It does nothing to a lease
// that the caller no longer holds, so it is safe to repeat.
func (p *Pools) Release(ctx context.Context, lease apiv1.MachineLease) error {
	return p.update(ctx, func() ([]state.Op, error) {
		last, err := p.records.Get(key(lease.Pool, lease.Machine))
		if err != nil || !last.Value.heldBy(lease.Token) {
			return nil, err
		}
		ended := record{From: last.Value.From, Until: last.Value.Until}
		if lease.Until.Before(ended.Until) {
			ended.Until = latest(lease.Until, ended.From) // what lies before From was someone else's
		}
		return []state.Op{p.records.Put(last.Key, ended).IfRev(last.Rev)}, nil
	})
}

func (p *Pools) update(ctx context.Context, plan func() ([]state.Op, error)) error {
	// A stale view cannot cause a repeat, but could miss a lease made through another node.
	if err := p.store.Sync(ctx); err != nil {
		return err
	}
	select {
	case p.turn <- struct{}{}:
		defer func() { <-p.turn }()
		return p.store.Update(ctx, plan)
	case <-ctx.Done():
		return ctx.Err()
	}
}

func key(pool string, machine int) string { return fmt.Sprintf("%s/%05d", pool, machine) }

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare).UTC() }
