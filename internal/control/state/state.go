// Package state keeps the records that a node must not forget and that several
// nodes must agree on: in a bbolt file for one node, in etcd for a fleet.
//
// Every node holds all records in memory, except those of an [Inbox].
// Reads come from that mirror and never wait, so traffic does not depend on etcd;
// they may lag other nodes' writes by a network delay.
// Writes are atomic and linearizable, and show in the mirror by
// the time they return. With etcd, the bbolt file holds the last known state.
package state

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"
)

var (
	// ErrConflict means that a condition of a commit did not hold. Nothing was written.
	ErrConflict = errors.New("a record changed meanwhile")
	// ErrUnavailable means that etcd did not confirm a commit.
	ErrUnavailable = errors.New("etcd is unavailable")
)

const (
	// MaxOps bounds one commit. It is etcd's default limit.
	MaxOps = 128
	// MaxBytes bounds the keys and values of one commit, within etcd's default limit.
	MaxBytes = 1 << 20

	// livePrefix marks records that are of no use after a restart, and so stay off the disk.
	livePrefix = "live/"
)

// Options say where state is kept.
type Options struct {
	// Dir holds the bbolt file. One process may use it at a time.
	Dir string
	// Etcd, if it has endpoints, is where the fleet keeps its state.
	Etcd EtcdOptions
	// Agreed names the tables that must not differ when this node's records
	// first meet a fleet's. Of other tables, the fleet gains the records it lacks.
	Agreed []string
	// Logger hears when etcd goes and comes back. Nil discards.
	Logger *slog.Logger
}

// EtcdOptions say how to reach etcd.
type EtcdOptions struct {
	Endpoints          []string
	Username, Password string
	TLS                *tls.Config
	// Prefix is put before every key. Nodes with the same prefix are one fleet.
	Prefix string
	// KeepHistory is how long etcd keeps old revisions before a node compacts
	// them. Zero leaves compaction to etcd's operator.
	KeepHistory time.Duration
	// CompactShared compacts even an etcd that has keys outside Prefix, whose history goes too.
	CompactShared bool
}

// engine orders writes and feeds them to the mirror.
type engine interface {
	// commit returns once the mirror shows the writes or, with ErrConflict, something newer than it did.
	commit(ctx context.Context, ops []Op) error
	// trouble says why the mirror may be behind, or is nil.
	trouble() error
	slowdown() (int, error)
	close()
}

// Store is a node's view of the state. It is safe for concurrent use.
type Store struct {
	file   *file
	mirror *mirror
	engine engine
	shared bool
}

// Open loads the state. If etcd cannot be reached, a node that has been in a
// fleet before starts on its last known state and keeps trying; any other fails.
func Open(ctx context.Context, opts Options) (*Store, error) {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	f, saved, err := openFile(opts.Dir)
	if err != nil {
		return nil, err
	}
	s := &Store{file: f, mirror: newMirror(saved.entries, saved.Rev), shared: len(opts.Etcd.Endpoints) > 0}
	if s.shared {
		s.engine, err = openEtcd(ctx, opts, f, s.mirror, saved.Fleet)
	} else {
		s.engine = openLocal(f, s.mirror, opts.Logger)
	}
	if err != nil {
		return nil, errors.Join(err, f.db.Close())
	}
	return s, nil
}

// Close stops following the state and frees the directory.
func (s *Store) Close() error {
	s.engine.close()
	return s.file.db.Close()
}

// Shared reports whether the state is in etcd.
func (s *Store) Shared() bool { return s.shared }

// Trouble says why this node is on its last known state. It is nil while the node is current.
func (s *Store) Trouble() error { return s.engine.trouble() }

// Slowdown returns by what factor the writes that repeat, such as reports, must be
// spaced out so as not to fill etcd. If that is above 1, the error says why.
func (s *Store) Slowdown() (int, error) { return s.engine.slowdown() }

// Commit applies all of ops or none. No two may name one record.
func (s *Store) Commit(ctx context.Context, ops ...Op) error {
	if len(ops) == 0 {
		return nil
	}
	if len(ops) > MaxOps {
		return fmt.Errorf("a commit of %d records is over the limit of %d", len(ops), MaxOps)
	}
	size, named := 0, make(map[string]bool, len(ops))
	for _, op := range ops {
		if op.err != nil {
			return op.err
		}
		if named[op.key] {
			return fmt.Errorf("a commit names record %q twice", op.key)
		}
		named[op.key] = true
		size += len(op.key) + len(op.value)
	}
	if size > MaxBytes {
		return fmt.Errorf("a commit of %d bytes is over the limit of %d", size, MaxBytes)
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return s.engine.commit(ctx, ops)
}

// Update commits what plan returns, and plans again on fresher state after each conflict.
func (s *Store) Update(ctx context.Context, plan func() ([]Op, error)) error {
	for {
		ops, err := plan()
		if err != nil {
			return err
		}
		err = s.Commit(ctx, ops...)
		if !errors.Is(err, ErrConflict) {
			return err
		}
	}
}

// Sync returns once reads show every commit that any node finished before the call.
func (s *Store) Sync(ctx context.Context) error {
	if !s.shared {
		return nil
	}
	return s.Commit(ctx, Op{key: livePrefix + "sync", value: []byte("{}")})
}

// Op is one write in a commit. A [Table] makes it.
type Op struct {
	key   string
	value []byte // nil deletes
	ttl   time.Duration
	ifRev *int64
	err   error
}

// IfRev makes the commit fail with ErrConflict unless the record is at this
// revision. Revision 0 means that it is absent.
func (o Op) IfRev(rev int64) Op {
	o.ifRev = &rev
	return o
}

// WithTTL makes a record go by itself: no sooner than ttl after the commit,
// and some seconds later at most, unless its engine restarts meanwhile.
func (o Op) WithTTL(ttl time.Duration) Op {
	o.ttl = ttl
	return o
}

func durable(key string) bool { return !strings.HasPrefix(key, livePrefix) }
