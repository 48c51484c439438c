package spreadid

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"
)

const (
	// fixedTerm is how far ahead a mark is written, and so how far ahead of the
	// clock IDs may be after a crash.
	fixedTerm = 10 * time.Second
	// lockWait lets a process that is shutting down hand over to its successor.
	lockWait = 10 * time.Second
)

// Fixed returns a Source for a machine ID that you assign. No other host may
// use the same one, and generators that do must have the same dir; see [Shared].
//
// It keeps a small file in dir with the latest time reserved, which protects
// against a restart with the clock set back; dir must outlive the process. The
// file is locked while a generator is open. A second generator waits up to ten
// seconds for it, and then fails.
func Fixed(machine int, dir string) Source { return Shared(machine, dir, "") }

// Shared is [Fixed] for a machine ID that several accounts on a host use, each
// with a dir of its own. They take turns through a second file, which all can
// write, in hostDir: an existing directory such as /var/tmp.
func Shared(machine int, dir, hostDir string) Source {
	name := fmt.Sprintf("machine-%d", machine)
	f := &fixed{machine: machine, places: []place{{path: filepath.Join(dir, name)}}}
	if hostDir != "" {
		f.places = append(f.places, place{path: filepath.Join(hostDir, "heatsink-"+name), shared: true})
	}
	return f
}

type fixed struct {
	machine int
	places  []place

	mu   sync.Mutex
	held marks // from a generator's first Acquire until its Release
}

func (f *fixed) Acquire(ctx context.Context, req Request) (Lease, error) {
	if f.machine < 0 || f.machine >= req.Machines {
		return Lease{}, fmt.Errorf("machine ID %d does not fit the layout: want 0 to %d", f.machine, req.Machines-1)
	}
	lease := req.Held
	if lease.Token != "" {
		f.mu.Lock()
		defer f.mu.Unlock()
		lease.Until = later(lease.Until, req.From.Add(fixedTerm))
		return lease, f.held.write(lease.Until)
	}

	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	held, last, err := f.lockAll(ctx)
	if err != nil {
		return Lease{}, errors.Join(err, held.close())
	}
	// The lease starts where the last one ended. Adding a whole term to that
	// would let a crash loop run away from the clock.
	lease = Lease{Machine: f.machine, From: later(req.From, last), Token: f.places[0].path}
	lease.Until = later(lease.From.Add(time.Second), req.From.Add(fixedTerm))
	if err := held.write(lease.Until); err != nil {
		return Lease{}, errors.Join(err, held.close())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.held = held
	return lease, nil
}

// lockAll returns the marks that it has locked, even if it fails, and the latest time in them.
func (f *fixed) lockAll(ctx context.Context) (held marks, last time.Time, err error) {
	for _, p := range f.places {
		m, err := p.open()
		if err != nil {
			return held, last, err
		}
		held = append(held, m)
		_, err = m.lock.TryLockContext(ctx, 5*time.Millisecond)
		if err != nil && ctx.Err() != nil {
			const inUse = "machine ID %d is in use by another generator, which holds %s: %w"
			return held, last, fmt.Errorf(inUse, f.machine, m.lock.Path(), err)
		} else if err != nil {
			return held, last, err
		}
		reserved, err := m.read()
		if err != nil {
			return held, last, err
		}
		last = later(last, reserved)
	}
	return held, last, nil
}

func (f *fixed) Release(_ context.Context, lease Lease) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	held := f.held
	f.held = nil
	return errors.Join(held.write(lease.Until), held.close())
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
