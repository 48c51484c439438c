// Package rediscounter keeps counters and rollups in Redis or Valkey, through a
// go-redis client: one server, Sentinel, Cluster or a Heatsink proxy.
//
// Use it when counts are read often, and can be as volatile as the rest of Redis.
// A flush is one script, and is as durable as the server makes any write.
// A rollup's sketches are keys of their own, which PFCOUNT and PFMERGE can use
// where they lie.
package rediscounter

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/counter"
	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/tally"
)

//go:embed write.lua
var writeSource string

// sketchesAtOnce keeps a script to a few milliseconds: PFMERGE visits every register.
const sketchesAtOnce = 32

// Open returns a store whose keys start with heatsink:v1:{namespace}:. They share
// that hash tag, so on a Cluster each namespace lives on one shard. A namespace
// has 1 to 64 letters, digits, '_', '.' and '-'.
//
// It refuses a server that evicts keys with no TTL, since that would lose counts in silence.
func Open(ctx context.Context, client redis.UniversalClient, namespace string) (*counter.Store, error) {
	return open(ctx, client, namespace, false)
}

// OpenEvictable is [Open] for counts that may be lost: it accepts any eviction policy.
func OpenEvictable(ctx context.Context, client redis.UniversalClient, namespace string) (*counter.Store, error) {
	return open(ctx, client, namespace, true)
}

func open(ctx context.Context, client redis.UniversalClient, namespace string, evictable bool) (*counter.Store, error) {
	b := &backend{client: client, prefix: "heatsink:v1:{" + namespace + "}:", script: redis.NewScript(writeSource)}
	err := tally.CheckName("the namespace", namespace)
	if client == nil {
		err = errors.Join(err, errors.New("the client is nil"))
	}
	if err == nil {
		err = client.HLen(ctx, b.writers()).Err()
	}
	if err == nil && !evictable {
		err = b.checkEviction(ctx)
	}
	if err != nil {
		return nil, fmt.Errorf("rediscounter: %w", err)
	}
	return tally.NewStore(b, nil), nil
}

type backend struct {
	client redis.UniversalClient
	prefix string
	script *redis.Script
}

// checkEviction asks in a script, which runs on the namespace's shard. A server that will not say passes.
func (b *backend) checkEviction(ctx context.Context) error {
	policy, err := b.script.Run(ctx, b.client, []string{b.writers()}, "eviction").Text()
	if _, refused := errors.AsType[redis.Error](err); refused {
		return nil
	}
	if strings.HasPrefix(policy, "allkeys-") {
		return fmt.Errorf("the server's maxmemory-policy is %s, which would delete counts when it is full; "+
			"use noeviction or a volatile- policy, or call OpenEvictable", policy)
	}
	return err
}

// writers names the hash of writers' records.
func (b *backend) writers() string { return b.prefix + "writers" }

// bucket names the hash with the fields n:VALUE and s:VALUE. Only the key can hold a colon, and it is last.
func (b *backend) bucket(s tally.Series, bucket int64) string {
	return b.prefix + "cells:" + s.Name + ":" + s.Dimension + ":" + strconv.FormatInt(bucket, 10) + ":" + s.Key
}

// index names the sorted set of a rollup's buckets.
func (b *backend) index(s tally.Series) string {
	return b.indexes(s.Name) + s.Dimension + ":" + s.Key
}

func (b *backend) indexes(name string) string { return b.prefix + "buckets:" + name + ":" }

func (b *backend) sketch(c tally.Cell) string {
	return fmt.Sprintf("%svisitors:%s:%s:%d:%d:%s:%s",
		b.prefix, c.Name, c.Dimension, c.Bucket, len(c.Key), c.Key, c.Value)
}

func (b *backend) run(ctx context.Context, keys []string, args ...any) (int64, error) {
	return async.Await(ctx, func() (int64, error) { return b.script.Run(ctx, b.client, keys, args...).Int64() })
}

// once is a command that go-redis does not send again after a timeout.
type once struct{ *redis.Cmd }

func (once) NoRetry() bool { return true }

func (b *backend) Claim(ctx context.Context, r tally.Record) (int64, error) {
	claim := redis.NewCmd(ctx, "eval", writeSource, 1, b.writers(), "claim", r.Name, r.Owner, r.Expires)
	claim.SetFirstKeyPos(3)
	return async.Await(ctx, func() (int64, error) {
		if err := b.client.Process(ctx, once{claim}); err != nil {
			return 0, err
		}
		return claim.Int64()
	})
}

func (b *backend) Apply(ctx context.Context, r tally.Record, cells []tally.Cell) error {
	if err := b.mergeVisitors(ctx, cells); err != nil {
		return err
	}
	keys, args := []string{b.writers()}, []any{"apply", r.Name, r.Owner, r.Seq, r.Next, r.Expires}
	for len(cells) > 0 {
		first, n := cells[0], 1
		for n < len(cells) && cells[n].Series == first.Series && cells[n].Bucket == first.Bucket {
			n++
		}
		keys = append(keys, b.bucket(first.Series, first.Bucket), b.index(first.Series))
		args = append(args, first.Bucket, n)
		for _, c := range cells[:n] {
			args = append(args, c.Value, c.Count, c.Sum)
		}
		cells = cells[n:]
	}
	applied, err := b.run(ctx, keys, args...)
	if err == nil && applied == 0 {
		return tally.ErrFenced
	}
	return err
}

// mergeVisitors needs no record, because merging a sketch twice changes nothing.
func (b *backend) mergeVisitors(ctx context.Context, cells []tally.Cell) error {
	sketched := slices.DeleteFunc(slices.Clone(cells), func(c tally.Cell) bool { return c.Visitors == nil })
	for chunk := range slices.Chunk(sketched, sketchesAtOnce) {
		keys, args := []string{b.prefix + "scratch"}, []any{"merge"}
		for _, c := range chunk {
			keys, args = append(keys, b.sketch(c)), append(args, c.Visitors.Encode())
		}
		if _, err := b.run(ctx, keys, args...); err != nil {
			return err
		}
	}
	return nil
}

func (b *backend) Release(ctx context.Context, name string) error {
	_, err := async.Await(ctx, func() (int64, error) { return b.client.HDel(ctx, b.writers(), name).Result() })
	return err
}

func (b *backend) Sweep(ctx context.Context, now time.Time) error {
	_, err := b.run(ctx, []string{b.writers()}, "sweep", now.Unix())
	return err
}

func (b *backend) Fold(ctx context.Context, s tally.Series) error {
	_, err := b.run(ctx, []string{b.bucket(s, 0)}, "fold")
	return err
}
