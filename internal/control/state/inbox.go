package state

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// inboxPrefix sorts after the name of every table, so that one range holds all that nodes mirror.
const inboxPrefix = "~"

// An Inbox is records in etcd that no node mirrors: a write reaches only those who fetch it.
// So every node may write often, without each hearing all the others.
type Inbox[T any] struct {
	etcd  *etcd
	table Table[T]
}

// NewInbox returns the inbox of that name, with versions as for [NewTable]. It is of use only in a shared store.
func NewInbox[T any](s *Store, name string, version int) Inbox[T] {
	e, _ := s.engine.(*etcd)
	return Inbox[T]{e, Table[T]{prefix: inboxPrefix + name + "/", version: version}}
}

// Post stores a record for ttl, and returns its revision.
func (in Inbox[T]) Post(ctx context.Context, key string, value T, ttl time.Duration) (int64, error) {
	return in.send(ctx, in.table.Put(key, value).WithTTL(ttl))
}

// Withdraw removes a record.
func (in Inbox[T]) Withdraw(ctx context.Context, key string) error {
	_, err := in.send(ctx, in.table.Delete(key))
	return err
}

func (in Inbox[T]) send(ctx context.Context, op Op) (int64, error) {
	client, err := in.etcd.current()
	if err != nil || op.err != nil {
		return 0, errors.Join(err, op.err)
	}
	resp, err := in.etcd.send(ctx, client, []Op{op})
	if err != nil {
		return 0, plain(err)
	}
	return resp.Header.Revision, nil
}

// Fetch asks etcd for the records, and the revision that they are as of. Their Seen is right to
// a second, for the last minute. If some cannot be read, it returns the others with the error.
func (in Inbox[T]) Fetch(ctx context.Context) (records []Record[T], rev int64, err error) {
	e := in.etcd
	client, err := e.current()
	if err != nil {
		return nil, 0, err
	}
	resp, err := client.Get(ctx, e.opts.Prefix+in.table.prefix, clientv3.WithPrefix())
	if err != nil {
		return nil, 0, fmt.Errorf("%w at %s: %w", ErrUnavailable, e.name(), plain(err))
	}
	for _, kv := range resp.Kvs {
		key := strings.TrimPrefix(string(kv.Key), e.opts.Prefix)
		r, bad := in.table.decode(entry{key: key, value: kv.Value, rev: kv.ModRevision, seen: e.dateOf(kv.ModRevision)})
		if bad != nil {
			err = bad
			continue
		}
		records = append(records, r)
	}
	return records, resp.Header.Revision, err
}

// A date is a time, by this node's clock, at which etcd had reached a revision.
type date struct {
	rev int64
	at  time.Time
}

func (e *etcd) noteRevision(rev int64) {
	const keep = int(time.Minute / probeEvery)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.dates = append(e.dates[max(len(e.dates)-keep, 0):], date{rev, time.Now()})
}

func (e *etcd) dateOf(rev int64) time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, d := range e.dates {
		if d.rev >= rev {
			return d.at
		}
	}
	return time.Now()
}
