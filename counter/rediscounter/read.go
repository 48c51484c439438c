package rediscounter

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/tally"
)

// readsAtOnce is the buckets in one pipeline, and the sketches in one MGET.
const readsAtOnce = 128

func (b *backend) Read(ctx context.Context, s tally.Series, first, last int64, visit func(tally.Cell) error) error {
	buckets, err := b.buckets(ctx, s, first, last)
	if err != nil {
		return err
	}
	for chunk := range slices.Chunk(buckets, readsAtOnce) {
		cells, err := b.readBuckets(ctx, s, chunk)
		if err != nil {
			return err
		}
		for some := range slices.Chunk(cells, readsAtOnce) {
			if err := b.visitWithSketches(ctx, some, visit); err != nil {
				return err
			}
		}
	}
	return nil
}

func (b *backend) buckets(ctx context.Context, s tally.Series, first, last int64) (buckets []int64, err error) {
	if first == 0 {
		return []int64{0}, nil // a counter's only bucket is in no index
	}
	span := redis.ZRangeArgs{Key: b.index(s), ByScore: true, Start: first, Stop: last}
	err = b.client.ZRangeArgs(ctx, span).ScanSlice(&buckets)
	return buckets, err
}

func (b *backend) readBuckets(ctx context.Context, s tally.Series, buckets []int64) ([]tally.Cell, error) {
	pipe, hashes := b.client.Pipeline(), make([]*redis.MapStringStringCmd, len(buckets))
	for i, bucket := range buckets {
		hashes[i] = pipe.HGetAll(ctx, b.bucket(s, bucket))
	}
	if _, err := pipe.Exec(ctx); err != nil {
		return nil, err
	}
	var cells []tally.Cell
	for i, hash := range hashes {
		for field, text := range hash.Val() {
			value, isCount := strings.CutPrefix(field, "n:")
			if !isCount {
				continue
			}
			count, badCount := strconv.ParseInt(text, 10, 64)
			sum, badSum := strconv.ParseInt(cmp.Or(hash.Val()["s:"+value], "0"), 10, 64)
			c := tally.Cell{Series: s, Bucket: buckets[i], Value: value, Count: count, Sum: sum}
			if err := cmp.Or(badCount, badSum); err != nil {
				return nil, c.Blame(err)
			}
			cells = append(cells, c)
		}
	}
	return cells, nil
}

func (b *backend) visitWithSketches(ctx context.Context, cells []tally.Cell, visit func(tally.Cell) error) (err error) {
	sketches := make([]any, len(cells))
	if cells[0].Bucket > 0 {
		keys := make([]string, len(cells))
		for i, c := range cells {
			keys[i] = b.sketch(c)
		}
		sketches, err = b.client.MGet(ctx, keys...).Result()
		if err != nil {
			return err
		}
	}
	for i, c := range cells {
		stored, _ := sketches[i].(string) // nil if there is none
		if err := c.SetVisitors([]byte(stored)); err != nil {
			return err
		}
		if err := visit(c); err != nil {
			return err
		}
	}
	return nil
}
