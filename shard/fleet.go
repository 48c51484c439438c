package shard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/heat"
)

// Place is where some rows live.
type Place[DB any] struct {
	// Store names the database, and DB is its handle.
	Store string
	DB    DB
	// Shard is the logical shard. Keep it in a column, or in the name of a table or
	// schema, so that a shard's rows can be moved together. Pinning does not change it.
	Shard int
}

// LogicalShard is a logical shard on the store that its range names, and the requests
// that it has had since the Fleet was made. Those of pinned tenants are left out.
type LogicalShard[DB any] struct {
	Place[DB]
	Reads, Writes uint64
}

// Fleet routes tenants to SQL databases, or to anything else that DB stands for.
// It runs no query and moves no row. It is safe for concurrent use.
//
// A tenant's logical shard is the CRC-32 (IEEE) of its name, modulo the number
// of shards. For a spread tenant it is that of the name, a zero byte and the key.
// That will never change.
type Fleet[DB any] struct {
	stores map[string]DB
	shards []logical
	spread map[string]bool

	directory atomic.Pointer[Directory]
	gate      *gate // nil unless it follows a source
	tracker   *heat.Tracker
	stops     []func()
}

type logical struct {
	store         string
	reads, writes atomic.Uint64
}

// NewFleet returns a Fleet over the named stores, or an error that names each
// invalid option. With [FleetOptions.Follow] it loads the directory first, and fails
// if it cannot, since no tenant can be placed without it.
func NewFleet[DB any](ctx context.Context, stores map[string]DB, opts FleetOptions) (*Fleet[DB], error) {
	owners, err := opts.check(slices.Sorted(maps.Keys(stores)))
	if err != nil {
		return nil, err
	}
	f := &Fleet[DB]{stores: maps.Clone(stores), shards: make([]logical, len(owners)), spread: map[string]bool{}}
	for i, store := range owners {
		f.shards[i].store = store
	}
	for _, tenant := range opts.Spread {
		f.spread[tenant] = true
	}
	f.tracker, _ = heat.New(heat.Options{}) // the defaults are valid
	f.directory.Store(opts.pins())
	if opts.Follow != nil {
		if err := f.follow(ctx, opts); err != nil {
			return nil, err
		}
	}
	if opts.Report != nil {
		f.stops = append(f.stops, opts.Report.Report(heat.Source{Kind: "shard", Name: opts.Name, Summary: f.summary}))
	}
	return f, nil
}

// Read returns the place to read a tenant's rows from. The key matters only
// for a tenant that is spread, which must give one. Ask again for each query.
//
// If the fleet loses its source during the tenant's cutover, Read waits as Write does.
func (f *Fleet[DB]) Read(ctx context.Context, tenant, key string) (Place[DB], error) {
	if err := ctx.Err(); err != nil {
		return Place[DB]{}, err
	}
	if f.gate != nil {
		if err := f.gate.await(ctx, tenant, " may have switched stores", f.gate.locate); err != nil {
			return Place[DB]{}, err
		}
	}
	return f.route(tenant, key, heat.Access{Reads: 1})
}

// Write calls write with the place for a tenant's rows, and returns its error.
// The whole transaction, commit included, belongs in write and should use the
// context given to it: that is how the Fleet knows when a tenant's writes have ended.
//
// During the tenant's cutover Write waits, and then runs on the store that it
// ended on, or fails with [ErrHeld].
func (f *Fleet[DB]) Write(ctx context.Context, tenant, key string, write func(context.Context, Place[DB]) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if f.gate != nil {
		if err := f.gate.await(ctx, tenant, "", f.gate.enter); err != nil {
			return err
		}
		defer f.gate.leave(tenant)
	}
	place, err := f.route(tenant, key, heat.Access{Writes: 1})
	if err != nil {
		return err
	}
	return write(ctx, place)
}

// Places returns every place that may hold a tenant's rows: one, or one for
// each logical shard if the tenant is spread.
func (f *Fleet[DB]) Places(tenant string) ([]Place[DB], error) {
	pin, err := f.pinOf(tenant)
	if err != nil {
		return nil, err
	}
	if !f.spread[tenant] {
		return []Place[DB]{f.place(f.shardOf([]byte(tenant)), pin)}, nil
	}
	places := make([]Place[DB], len(f.shards))
	for i := range places {
		places[i] = f.place(i, pin)
	}
	return places, nil
}

// Shards returns the logical shards in order, to create their tables or to
// choose which ones to move off a busy store.
func (f *Fleet[DB]) Shards() []LogicalShard[DB] {
	shards := make([]LogicalShard[DB], len(f.shards))
	for i := range shards {
		shards[i] = LogicalShard[DB]{f.place(i, ""), f.shards[i].reads.Load(), f.shards[i].writes.Load()}
	}
	return shards
}

// Load returns the last second's traffic, with the busiest tenants as its keys and the stores as its shards.
func (f *Fleet[DB]) Load() heat.Summary { return f.summary(time.Now()) }

func (f *Fleet[DB]) summary(now time.Time) heat.Summary {
	return f.tracker.Summary(now, slices.Collect(maps.Keys(f.stores))...)
}

// Close stops following and reporting. It does not close the stores. A fleet that
// follows takes no write afterwards; if it is not closed, cutovers wait for it.
func (f *Fleet[DB]) Close() {
	for _, stop := range f.stops {
		stop()
	}
}

// route places one request and counts it.
func (f *Fleet[DB]) route(tenant, key string, a heat.Access) (Place[DB], error) {
	pin, err := f.pinOf(tenant)
	if err != nil {
		return Place[DB]{}, err
	}
	hashed := []byte(tenant)
	if f.spread[tenant] {
		if key == "" {
			return Place[DB]{}, fmt.Errorf("shard: the tenant %q is spread, so a request needs a key", tenant)
		}
		hashed = append(append(hashed, 0), key...)
	}
	place := f.place(f.shardOf(hashed), pin)
	if pin == "" {
		f.shards[place.Shard].reads.Add(uint64(a.Reads))
		f.shards[place.Shard].writes.Add(uint64(a.Writes))
	}
	a.Key, a.Shard = hashed[:len(tenant)], place.Store
	batch := f.tracker.Begin(time.Now())
	batch.Record(a)
	batch.End()
	return place, nil
}

// pinOf returns the store that a tenant is pinned to, or "".
func (f *Fleet[DB]) pinOf(tenant string) (string, error) {
	if tenant == "" {
		return "", errors.New("shard: a tenant has no name")
	}
	home, _ := f.directory.Load().Lookup(tenant)
	if _, ok := f.stores[home.Store]; !ok && home.Store != "" {
		// Its range's store would answer, but with rows that are old or missing.
		return "", fmt.Errorf("shard: the directory puts the tenant %q in the store %q, "+
			"which this program was not given", tenant, home.Store)
	}
	return home.Store, nil
}

func (f *Fleet[DB]) shardOf(hashed []byte) int {
	return int(crc32.ChecksumIEEE(hashed) % uint32(len(f.shards)))
}

func (f *Fleet[DB]) place(shard int, pin string) Place[DB] {
	store := cmp.Or(pin, f.shards[shard].store)
	return Place[DB]{Store: store, DB: f.stores[store], Shard: shard}
}
