package spreadid

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/gofrs/flock"
)

const (
	// fixedTerm is how far ahead a mark is written, and so how far ahead of the
	// clock IDs may be after a crash.
	fixedTerm = 10 * time.Second
	// lockWait lets a process that is shutting down hand over to its successor.
	lockWait = 10 * time.Second
	// markFormat has a version, then Unix milliseconds. Its length is constant,
	// so that a mark is replaced by one write within one disk sector.
	markFormat = "spreadid 1 %020d\n"
)

// Fixed returns a Source for a machine ID that you assign. No other host may
// use the same one.
//
// It keeps a small file in dir with the latest time reserved, which protects
// against a restart with the clock set back; dir must outlive the process. The
// file is locked while a generator is open. A second generator waits up to ten
// seconds for it, and then fails.
func Fixed(machine int, dir string) Source {
	return &fixed{machine: machine, path: filepath.Join(dir, fmt.Sprintf("machine-%d", machine))}
}

type fixed struct {
	machine int
	path    string

	mu   sync.Mutex
	lock *flock.Flock // held from a generator's first Acquire until its Release
}

func (f *fixed) Acquire(ctx context.Context, req Request) (Lease, error) {
	if f.machine < 0 || f.machine >= req.Machines {
		return Lease{}, fmt.Errorf("machine ID %d does not fit the layout: want 0 to %d", f.machine, req.Machines-1)
	}
	if req.Held.Token != "" {
		return f.extend(req.Held, req.From)
	}
	lock, err := f.waitForLock(ctx)
	if err != nil {
		return Lease{}, err
	}
	lease, err := f.begin(req.From)
	if err != nil {
		return Lease{}, errors.Join(err, lock.Unlock())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lock = lock
	return lease, nil
}

func (f *fixed) Release(_ context.Context, lease Lease) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.lock == nil {
		return nil
	}
	err := errors.Join(f.writeMark(lease.Until), f.lock.Unlock())
	f.lock = nil
	return err
}

func (f *fixed) waitForLock(ctx context.Context) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(f.path), 0o750); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(f.path + ".lock")
	if _, err := lock.TryLockContext(ctx, 5*time.Millisecond); err != nil {
		if ctx.Err() != nil {
			return nil, fmt.Errorf("machine ID %d is in use by another generator, which holds %s: %w", f.machine, lock.Path(), err)
		}
		return nil, err
	}
	return lock, nil
}

// begin starts a lease where the last one ended.
func (f *fixed) begin(from time.Time) (Lease, error) {
	mark, err := f.readMark()
	if err != nil {
		return Lease{}, err
	}
	start := later(from, mark)
	// Adding a whole term to the mark would let a crash loop run away from the clock.
	return f.extend(Lease{Machine: f.machine, From: start, Until: start.Add(time.Second), Token: f.path}, from)
}

func (f *fixed) extend(lease Lease, from time.Time) (Lease, error) {
	lease.Until = later(lease.Until, from.Add(fixedTerm))
	return lease, f.writeMark(lease.Until)
}

func (f *fixed) readMark() (time.Time, error) {
	data, err := os.ReadFile(f.path)
	if err != nil && !errors.Is(err, os.ErrNotExist) {
		return time.Time{}, err
	}
	if len(data) == 0 { // nothing is stamped until the first mark is on disk
		return time.Time{}, nil
	}
	var ms int64
	if _, err := fmt.Sscanf(string(data), markFormat, &ms); err != nil || fmt.Sprintf(markFormat, ms) != string(data) {
		return time.Time{}, fmt.Errorf("%s is damaged or from a newer version; check that the clock is right, then delete it", f.path)
	}
	return time.UnixMilli(ms), nil
}

func (f *fixed) writeMark(mark time.Time) error {
	file, err := os.OpenFile(f.path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintf(file, markFormat, mark.UnixMilli())
	return errors.Join(err, file.Sync(), file.Close())
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
