package state

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"
)

// Table is the records of one type, each stored as JSON with the version of its format.
type Table[T any] struct {
	mirror  *mirror
	prefix  string
	version int
}

// Record is a value with what is known about its last write.
type Record[T any] struct {
	Key   string
	Value T
	// Rev grows with each write. It is 0 for a record that does not exist.
	Rev int64
	// Seen is when this node learned of the write, by its own clock.
	Seen time.Time
}

type envelope[T any] struct {
	Version int `json:"v"`
	Data    T   `json:"data"`
}

// NewTable returns the table of that name. It writes records as version and
// refuses to read later ones; T must be able to decode all earlier ones. A
// table whose name starts with "live/" is never written to this node's disk.
func NewTable[T any](s *Store, name string, version int) Table[T] {
	return Table[T]{mirror: s.mirror, prefix: name + "/", version: version}
}

// Get returns a record, with Rev 0 if there is none.
func (t Table[T]) Get(key string) (Record[T], error) {
	e, ok := t.mirror.get(t.prefix + key)
	if !ok {
		return Record[T]{Key: key}, nil
	}
	return t.decode(e)
}

// List returns the records whose keys start with prefix, in key order. If some
// cannot be read, it returns the others along with the error.
func (t Table[T]) List(prefix string) ([]Record[T], error) {
	var records []Record[T]
	var errs []error
	for _, e := range t.mirror.list(t.prefix + prefix) {
		if r, err := t.decode(e); err != nil {
			errs = append(errs, err)
		} else {
			records = append(records, r)
		}
	}
	return records, errors.Join(errs...)
}

// Keys returns the keys that start with prefix, in order, without the cost of decoding.
func (t Table[T]) Keys(prefix string) []string {
	var keys []string
	for _, e := range t.mirror.list(t.prefix + prefix) {
		keys = append(keys, strings.TrimPrefix(e.key, t.prefix))
	}
	return keys
}

// Put returns the write that stores value.
func (t Table[T]) Put(key string, value T) Op {
	data, err := json.Marshal(envelope[T]{t.version, value})
	return Op{key: t.prefix + key, value: data, err: err}
}

// Delete returns the write that removes a record, if it exists.
func (t Table[T]) Delete(key string) Op { return Op{key: t.prefix + key} }

// Watch returns a channel that receives after the table changes, until ctx
// ends. Changes that come close together may give a single signal.
func (t Table[T]) Watch(ctx context.Context) <-chan struct{} {
	return t.mirror.watch(ctx, t.prefix)
}

// Writes returns a number that grows whenever the table changes.
func (t Table[T]) Writes() int64 {
	t.mirror.mu.RLock()
	defer t.mirror.mu.RUnlock()
	return t.mirror.writes[groupOf(t.prefix)]
}

func (t Table[T]) decode(e entry) (Record[T], error) {
	r := Record[T]{Key: strings.TrimPrefix(e.key, t.prefix), Rev: e.rev, Seen: e.seen}
	var stored envelope[T]
	err := json.Unmarshal(e.value, &stored)
	// A later format may not fit T, and then its version is the cause to name.
	if stored.Version > t.version {
		return r, fmt.Errorf("state record %q was written by a later Heatsink "+
			"(format %d; this one reads up to %d): upgrade this node", e.key, stored.Version, t.version)
	}
	if err != nil {
		return r, fmt.Errorf("state record %q is damaged: %w", e.key, err)
	}
	r.Value = stored.Data
	return r, nil
}
