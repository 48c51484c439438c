package state

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heatsink/heatsink/internal/clock"
)

const (
	// requestTimeout bounds each exchange with etcd.
	requestTimeout = 5 * time.Second
	// leaseReuse is how long one etcd lease serves new records of the same TTL.
	leaseReuse = 2 * time.Second
)

// etcd is the engine of a fleet. Its follow goroutine alone writes the mirror and the file.
type etcd struct {
	opts   EtcdOptions
	agreed []string
	file   *file
	mirror *mirror
	log    *slog.Logger

	history *history

	// Owned by follow.
	fleet       string           // whose state the mirror copies
	unsaved     map[string]entry // changes that the file lacks
	diskFailing bool
	warnedAt    time.Time

	stop context.CancelFunc
	done chan struct{}

	mu     sync.Mutex
	client *clientv3.Client // nil while away
	away   error            // why client is nil
	leases map[time.Duration]lease
	dates  []date // the oldest first
}

type lease struct {
	id      clientv3.LeaseID
	granted time.Time
}

func openEtcd(ctx context.Context, opts Options, f *file, m *mirror, fleet string) (*etcd, error) {
	e := &etcd{
		opts: opts.Etcd, agreed: opts.Agreed, file: f, mirror: m, log: opts.Logger,
		fleet: fleet, unsaved: map[string]entry{}, leases: map[time.Duration]lease{}, done: make(chan struct{}),
	}
	e.opts.Prefix = strings.TrimRight(e.opts.Prefix, "/") + "/"
	e.history = newHistory(e.opts, e.log)

	client, err := e.connect(ctx)
	if errors.Is(err, errRefused) {
		return nil, err
	}
	if err != nil && fleet == "" {
		return nil, fmt.Errorf("cannot use etcd at %s, and %s holds no copy of its state to start from: %w",
			e.name(), opts.Dir, err)
	}
	e.setClient(client, err)

	ctx, e.stop = context.WithCancel(context.WithoutCancel(ctx))
	go e.follow(ctx, client)
	return e, nil
}

func (e *etcd) name() string { return strings.Join(e.opts.Endpoints, ", ") }

func (e *etcd) close() {
	e.stop()
	<-e.done
}

// setClient records that etcd is usable or, with a nil client, why it is not.
func (e *etcd) setClient(client *clientv3.Client, why error) {
	e.mu.Lock()
	was := e.away
	e.client, e.away, e.leases, e.dates = client, why, map[time.Duration]lease{}, nil
	e.mu.Unlock()
	switch {
	case why == nil && was != nil:
		e.log.Info("etcd is back", "etcd", e.name())
	case why != nil && !errors.Is(why, errClosed) && (was == nil || time.Since(e.warnedAt) >= time.Minute):
		e.warnedAt = time.Now()
		e.log.Warn("cannot use etcd; serving on the last known state", "etcd", e.name(), "error", why)
	}
}

func (e *etcd) current() (*clientv3.Client, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.client == nil {
		return nil, fmt.Errorf("%w at %s: %w", ErrUnavailable, e.name(), e.away)
	}
	return e.client, nil
}

func (e *etcd) trouble() error {
	_, err := e.current()
	return err
}

func (e *etcd) slowdown() (int, error) { return e.history.slowdown() }

func (e *etcd) commit(ctx context.Context, ops []Op) error {
	client, err := e.current()
	if err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()

	before, _ := e.mirror.revision()
	resp, err := e.send(ctx, client, ops)
	if err != nil {
		return fmt.Errorf("the change may or may not have been made: %w at %s: %w", ErrUnavailable, e.name(), err)
	}
	if !resp.Succeeded {
		// If the conditions hold here, the write that broke them is still on its way.
		if e.mirror.holds(ops) {
			if err := e.await(ctx, before+1); err != nil {
				return fmt.Errorf("nothing was changed: %w", err)
			}
		}
		return ErrConflict
	}
	for _, result := range resp.Responses {
		if result.GetResponsePut() != nil || result.GetResponseDeleteRange().GetDeleted() > 0 {
			if err := e.await(ctx, resp.Header.Revision); err != nil {
				return fmt.Errorf("the change is stored, but this node does not have it yet: %w", err)
			}
			return nil
		}
	}
	return nil
}

func (e *etcd) send(ctx context.Context, client *clientv3.Client, ops []Op) (*clientv3.TxnResponse, error) {
	var conditions []clientv3.Cmp
	var writes []clientv3.Op
	for _, op := range ops {
		key := e.opts.Prefix + op.key
		if op.ifRev != nil {
			conditions = append(conditions, clientv3.Compare(clientv3.ModRevision(key), "=", *op.ifRev))
		}
		if op.value == nil {
			writes = append(writes, clientv3.OpDelete(key))
			continue
		}
		id, err := e.leaseFor(ctx, client, op.ttl)
		if err != nil {
			return nil, err
		}
		writes = append(writes, clientv3.OpPut(key, string(op.value), clientv3.WithLease(id)))
	}
	return client.Txn(ctx).If(conditions...).Then(writes...).Commit()
}

// leaseFor returns a lease with at least ttl left. Sharing leases saves etcd two writes a record.
func (e *etcd) leaseFor(ctx context.Context, client *clientv3.Client, ttl time.Duration) (clientv3.LeaseID, error) {
	if ttl <= 0 {
		return clientv3.NoLease, nil
	}
	now := time.Now()
	e.mu.Lock()
	maps.DeleteFunc(e.leases, func(_ time.Duration, l lease) bool { return now.Sub(l.granted) >= leaseReuse })
	l, ok := e.leases[ttl]
	e.mu.Unlock()
	if ok {
		return l.id, nil
	}
	granted, err := client.Grant(ctx, int64(math.Ceil((ttl + leaseReuse).Seconds())))
	if err != nil {
		return clientv3.NoLease, err
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.leases[ttl] = lease{granted.ID, now}
	return granted.ID, nil
}

// await returns once the mirror has reached rev.
func (e *etcd) await(ctx context.Context, rev int64) error {
	for {
		at, advanced := e.mirror.revision()
		if at >= rev {
			return nil
		}
		if clock.Wait(ctx, advanced) != nil {
			return fmt.Errorf("%w at %s: %w", ErrUnavailable, e.name(), ctx.Err())
		}
	}
}
