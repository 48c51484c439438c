package rediscounter

import (
	"context"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/heatsink/heatsink/internal/tally"
)

func (b *backend) Trim(ctx context.Context, name string, last int64) error {
	prefix := b.indexes(name) // it has no character that a pattern treats specially
	for cursor := "0"; ; {
		page := redis.NewScanCmd(ctx, nil, "eval", writeSource, 1, b.writers(), "scan", cursor, prefix+"*")
		page.SetFirstKeyPos(3)
		if err := b.client.Process(ctx, page); err != nil {
			return err
		}
		indexes, next := page.Val()
		for _, index := range indexes {
			dimension, key, _ := strings.Cut(strings.TrimPrefix(index, prefix), ":")
			if err := b.trimSeries(ctx, tally.Series{Name: name, Key: key, Dimension: dimension}, last); err != nil {
				return err
			}
		}
		if next == 0 {
			return nil
		}
		cursor = strconv.FormatUint(next, 10)
	}
}

// trimSeries deletes each thing before what leads to it, so that a second try finds what the first left.
func (b *backend) trimSeries(ctx context.Context, s tally.Series, last int64) error {
	return b.eachPage(ctx, s, 1, last, func(buckets []int64, cells []tally.Cell) error {
		pipe := b.client.Pipeline()
		for _, c := range cells {
			pipe.Unlink(ctx, b.sketch(c))
		}
		for _, bucket := range buckets {
			pipe.Unlink(ctx, b.bucket(s, bucket))
			pipe.ZRem(ctx, b.index(s), bucket)
		}
		_, err := pipe.Exec(ctx)
		return err
	})
}
