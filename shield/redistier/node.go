package redistier

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/shield/internal/breaker"
)

// leaseTTL is the longest that a load can take and still be stored.
const leaseTTL = time.Minute

var (
	// All who find an entry missing share its lease, so none waits for a holder that has died.
	claimScript = redis.NewScript(`
		local held = redis.call('GET', KEYS[1])
		if not (held and (held == '1n' or held:find('^1[vl]'))) then
			held = ARGV[1]
			redis.call('SET', KEYS[1], held, 'PX', ARGV[2])
		end
		return {held, redis.call('PTTL', KEYS[1])}`)
	fillScript = redis.NewScript(`
		if redis.call('GET', KEYS[1]) == ARGV[1] then
			redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
		end
		return 0`)
)

type node struct {
	name    string
	client  redis.UniversalClient
	timeout time.Duration
	health  breaker.Breaker
	// parts stand in for health in a Cluster, each for an equal range of slots.
	// Otherwise one dead shard would send every shard's keys to the loader.
	parts []breaker.Breaker
}

const clusterParts = 64

func (n *node) healthOf(slot int) *breaker.Breaker {
	if n.parts == nil {
		return &n.health
	}
	return &n.parts[slot*clusterParts/shard.Slots]
}

// read returns the entry, or "" if there is none or the node fails.
func (p place) read(ctx context.Context) entry {
	text, _ := try(ctx, p, func(ctx context.Context) (string, error) { return p.client.Get(ctx, p.key).Result() })
	return entry(text)
}

// claim returns the entry and when it expires. Where there was none it is a
// lease, and if the node fails it is "".
func (p place) claim(ctx context.Context) (entry, time.Time) {
	asked := time.Now()
	reply, _ := try(ctx, p, func(ctx context.Context) ([]any, error) {
		return claimScript.Run(ctx, p.client, []string{p.key}, string(newLease()), leaseTTL.Milliseconds()).Slice()
	})
	if len(reply) != 2 {
		return "", asked
	}
	held, _ := reply[0].(string)
	left, _ := reply[1].(int64)
	return entry(held), asked.Add(time.Duration(left) * time.Millisecond)
}

// fill stores e if the lease is still there. A failure costs only another load.
func (p place) fill(ctx context.Context, lease, e entry, ttl time.Duration) {
	if ttl >= time.Millisecond {
		_, _ = try(ctx, p, func(ctx context.Context) (any, error) {
			return fillScript.Run(ctx, p.client, []string{p.key}, string(lease), string(e), ttl.Milliseconds()).Result()
		})
	}
}

func (p place) set(ctx context.Context, e entry, ttl time.Duration) error {
	_, err := call(ctx, p.node, p.health, func(ctx context.Context) (string, error) {
		return p.client.Set(ctx, p.key, string(e), ttl).Result()
	})
	return err
}

func (n *node) delete(ctx context.Context, keys ...string) error {
	_, err := call(ctx, n, &n.health, func(ctx context.Context) ([]redis.Cmder, error) {
		return n.client.Pipelined(ctx, func(pipe redis.Pipeliner) error {
			for _, key := range keys { // one at a time, since their slots differ
				pipe.Del(ctx, key)
			}
			return nil
		})
	})
	return err
}

// try is call for work that can be left out while the node is failing.
func try[T any](ctx context.Context, p place, work func(context.Context) (T, error)) (result T, err error) {
	if !p.health.Allow(time.Now()) {
		return result, errors.New("the node has just failed")
	}
	return call(ctx, p.node, p.health, work)
}

// call waits for work no longer than the node's timeout.
func call[T any](
	ctx context.Context, n *node, health *breaker.Breaker, work func(context.Context) (T, error),
) (T, error) {
	limited, cancel := context.WithTimeout(ctx, n.timeout)
	defer cancel()
	result, err := async.Await(limited, func() (T, error) { return work(limited) })
	if err == nil || errors.Is(err, redis.Nil) {
		health.Answered()
		return result, nil
	}
	err = fmt.Errorf("redistier: node %s: %w", n.name, err)
	if _, refused := errors.AsType[redis.Error](err); refused {
		// One that refuses writes for want of memory still serves what it has.
		health.Answered()
		n.health.Warn(time.Now(), err)
	} else if ctx.Err() == nil {
		health.Failed(time.Now(), err)
		n.health.Warn(time.Now(), err)
	}
	return result, err
}
