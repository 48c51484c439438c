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
	return b.eachPage(ctx, s, first, last, func(_ []int64, cells []tally.Cell) error {
		for some := range slices.Chunk(cells, readsAtOnce) {
			if err := b.visitWithSketches(ctx, some, visit); err != nil {
				return err
			}
		}
		return nil
	})
}

// eachPage gives f the stored buckets from first to last, some at a time, and their cells without sketches.
func (b *backend) eachPage(
	ctx context.Context, s tally.Series, first, last int64, f func(buckets []int64, cells []tally.Cell) error,
) error {
	var buckets []int64
	if first == 0 {
		buckets = []int64{0} // a counter's only bucket is in no index
	} else {
		span := redis.ZRangeArgs{Key: b.index(s), ByScore: true, Start: first, Stop: last}
		if err := b.client.ZRangeArgs(ctx, span).ScanSlice(&buckets); err != nil {
			return err
		}
	}
	for page := range slices.Chunk(buckets, readsAtOnce) {
		cells, err := b.readBuckets(ctx, s, page)
		if err != nil {
			return err
		}
		if err := f(page, cells); err != nil {
			return err
		}
	}
	return nil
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
