package state

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
)

const (
	retryEvery    = 250 * time.Millisecond
	probeEvery    = time.Second
	noLeaderPause = 20 * time.Millisecond
)

// follow keeps the mirror current until ctx ends. After any trouble it starts
// over with a new connection and a full read, which also covers an etcd that
// was compacted, wiped or restored from a backup.
func (e *etcd) follow(ctx context.Context, client *clientv3.Client) {
	defer close(e.done)
	defer e.setClient(nil, errClosed)
	for {
		if client != nil {
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return e.watch(ctx, client) })
			group.Go(func() error { return e.probe(ctx, client) })
			if err := group.Wait(); !errors.Is(err, context.Canceled) {
				e.setClient(nil, err)
			}
			_ = client.Close() // only ever reports that its context ended
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryEvery):
		}
		var err error
		if client, err = e.connect(ctx); ctx.Err() == nil {
			e.setClient(client, err)
		}
	}
}

// watch feeds the mirror. A member that has no leader refuses, and the next try goes to another.
func (e *etcd) watch(ctx context.Context, client *clientv3.Client) error {
	for {
		if err := e.watchMember(ctx, client); !errors.Is(err, rpctypes.ErrNoLeader) {
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(noLeaderPause):
		}
	}
}

func (e *etcd) watchMember(ctx context.Context, client *clientv3.Client) error {
	rev, _ := e.mirror.revision()
	// A member cut off from its leader would otherwise look like a quiet one.
	events := client.Watch(clientv3.WithRequireLeader(ctx), e.opts.Prefix, clientv3.WithPrefix(), clientv3.WithRev(rev+1))
	for batch := range events {
		if err := batch.Err(); err != nil {
			return err
		}
		changes := make([]entry, len(batch.Events))
		for i, event := range batch.Events {
			rev = event.Kv.ModRevision
			changes[i] = entry{key: strings.TrimPrefix(string(event.Kv.Key), e.opts.Prefix), rev: rev}
			if event.Type == clientv3.EventTypePut {
				changes[i].value = event.Kv.Value
			}
			if changes[i].key == fleetKey {
				return errReplaced
			}
		}
		e.record(changes, rev)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	return errors.New("the watch ended")
}

var errReplaced = errors.New("the state in etcd was removed or replaced")

// probe notices an etcd that is gone or frozen, which a watch does not, and compacts its history.
func (e *etcd) probe(ctx context.Context, client *clientv3.Client) error {
	tick := time.NewTicker(probeEvery)
	defer tick.Stop()
	oldRev, oldAt := int64(0), time.Time{}
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-tick.C:
		}
		known, _ := e.mirror.revision()
		fleet, rev, err := e.readFleet(ctx, client)
		if err != nil {
			return err
		}
		if fleet != e.fleet || rev < known {
			return errReplaced
		}
		if e.opts.KeepHistory > 0 && time.Since(oldAt) >= e.opts.KeepHistory {
			e.compact(ctx, client, oldRev)
			oldRev, oldAt = rev, time.Now()
		}
	}
}

// compact drops revisions before rev. Nodes write every second, and by default
// etcd keeps each version until it is full.
func (e *etcd) compact(ctx context.Context, client *clientv3.Client, rev int64) {
	if rev == 0 {
		return
	}
	request, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	if _, err := client.Compact(request, rev); err != nil && !errors.Is(err, rpctypes.ErrCompacted) && ctx.Err() == nil {
		e.log.Warn("cannot compact etcd's history", "error", err)
	}
}

// record applies changes to the disk and then to the mirror, so that what a
// node has acted on is what it restarts with. A failing disk does not keep an
// intervention out of force: its changes are tried again with the next ones.
func (e *etcd) record(changes []entry, rev int64) {
	for _, change := range changes {
		if durable(change.key) {
			e.unsaved[change.key] = change
		}
	}
	if err := e.file.save(slices.Collect(maps.Values(e.unsaved)), rev, e.fleet); err == nil {
		clear(e.unsaved)
		e.diskFailing = false
	} else if !e.diskFailing {
		e.diskFailing = true
		e.log.Error("cannot keep the last known state on disk", "error", err)
	}
	e.mirror.apply(changes, rev)
}
