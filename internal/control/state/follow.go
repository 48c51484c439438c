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

	"github.com/heatsink/heatsink/internal/clock"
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
			group.Go(func() error { return e.history.keep(ctx, client) })
			err := group.Wait()
			if !errors.Is(err, context.Canceled) {
				e.setClient(nil, err)
			}
			_ = client.Close() // only ever reports that its context ended
		}
		if clock.Sleep(ctx, retryEvery) != nil {
			return
		}
		var err error
		client, err = e.connect(ctx)
		if ctx.Err() == nil {
			e.setClient(client, err)
		}
	}
}

// watch feeds the mirror. A member that has no leader refuses, and the next try goes to another.
func (e *etcd) watch(ctx context.Context, client *clientv3.Client) error {
	for {
		err := e.watchMember(ctx, client)
		if !errors.Is(err, rpctypes.ErrNoLeader) {
			return err
		}
		if err := clock.Sleep(ctx, noLeaderPause); err != nil {
			return err
		}
	}
}

func (e *etcd) watchMember(ctx context.Context, client *clientv3.Client) error {
	rev, _ := e.mirror.revision()
	// A member cut off from its leader would otherwise look like a quiet one.
	events := client.Watch(clientv3.WithRequireLeader(ctx), e.opts.Prefix,
		clientv3.WithRange(e.opts.Prefix+inboxPrefix), clientv3.WithRev(rev+1))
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

// probe notices an etcd that is gone or frozen, which a watch does not.
func (e *etcd) probe(ctx context.Context, client *clientv3.Client) error {
	for range clock.Ticks(ctx, probeEvery) {
		known, _ := e.mirror.revision()
		fleet, rev, err := e.readFleet(ctx, client)
		if err != nil {
			return err
		}
		if fleet != e.fleet || rev < known {
			return errReplaced
		}
		e.noteRevision(rev)
	}
	return ctx.Err()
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
	err := e.file.save(slices.Collect(maps.Values(e.unsaved)), rev, e.fleet)
	if err == nil {
		clear(e.unsaved)
		e.diskFailing = false
	} else if !e.diskFailing {
		e.diskFailing = true
		e.log.Error("cannot keep the last known state on disk", "error", err)
	}
	e.mirror.apply(changes, rev)
}
