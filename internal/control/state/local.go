package state

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"
)

// local is the engine of a single node, whose file is the original.
type local struct {
	file   *file
	mirror *mirror
	log    *slog.Logger

	mu     sync.Mutex             // orders commits
	expiry map[string]*time.Timer // by key; nil once closed
}

func openLocal(f *file, m *mirror, log *slog.Logger) *local {
	l := &local{file: f, mirror: m, log: log, expiry: map[string]*time.Timer{}}
	l.mu.Lock()
	defer l.mu.Unlock()
	// TTLs start again in full, as etcd's do, so that no step of the clock can cut one short.
	l.schedule(m.list(""))
	return l
}

func (l *local) commit(_ context.Context, ops []Op) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.expiry == nil {
		return errClosed
	}
	if !l.mirror.holds(ops) {
		return ErrConflict
	}
	rev, _ := l.mirror.revision()
	rev++
	changes := make([]entry, len(ops))
	for i, op := range ops {
		changes[i] = entry{key: op.key, value: op.value, rev: rev, ttl: op.ttl}
	}
	if err := l.file.save(changes, rev, ""); err != nil {
		return err
	}
	l.mirror.apply(changes, rev)
	l.schedule(changes)
	return nil
}

var errClosed = errors.New("the state is closed")

// schedule sets or clears each entry's expiry. The caller holds mu.
func (l *local) schedule(changes []entry) {
	for _, e := range changes {
		if timer := l.expiry[e.key]; timer != nil {
			timer.Stop()
			delete(l.expiry, e.key)
		}
		if e.value != nil && e.ttl > 0 {
			l.expiry[e.key] = time.AfterFunc(e.ttl, func() { l.expire(e) })
		}
	}
}

func (l *local) expire(e entry) {
	err := l.commit(context.Background(), []Op{Op{key: e.key}.IfRev(e.rev)})
	if err != nil && !errors.Is(err, ErrConflict) && !errors.Is(err, errClosed) {
		l.log.Error("cannot remove an expired record", "key", e.key, "error", err)
	}
}

func (*local) trouble() error { return nil }

func (*local) slowdown() (int, error) { return 1, nil }

func (l *local) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, timer := range l.expiry {
		timer.Stop()
	}
	l.expiry = nil
}
