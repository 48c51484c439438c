// Command ids measures the ID generator, and the commands that read big files.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/spreadid"
	"github.com/heatsink/heatsink/test/testenv"
)

func main() {
	rows := flag.Int("rows", 10_000_000, "rows in the larger file; 0 leaves the files out")
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		err := generator(context.Background(), t.TempDir())
		if err == nil && *rows > 0 {
			err = files(context.Background(), testenv.BuildHeatsink(t), t.TempDir(), *rows)
		}
		if err != nil {
			t.Fatalf("%v", err)
		}
	})
}

func generator(ctx context.Context, dir string) error {
	g, err := spreadid.New(ctx, spreadid.Fixed(1, dir), spreadid.Options{})
	if err != nil {
		return err
	}
	return errors.Join(speed(ctx, g, 1), speed(ctx, g, 4), balance(ctx, g), g.Close())
}

// speed reports the median of five runs, and the allocations of all five.
func speed(ctx context.Context, g *spreadid.Generator, goroutines int) error {
	const ids, runs = 4_000_000, 5
	var before, after runtime.MemStats
	var rates []float64
	runtime.ReadMemStats(&before)
	for range runs {
		var group errgroup.Group
		start := time.Now()
		for range goroutines {
			group.Go(func() (err error) {
				for i := 0; i < ids/goroutines && err == nil; i++ {
					_, err = g.Next(ctx)
				}
				return err
			})
		}
		if err := group.Wait(); err != nil {
			return err
		}
		rates = append(rates, ids/time.Since(start).Seconds())
	}
	runtime.ReadMemStats(&after)
	slices.Sort(rates)
	fmt.Printf("IDs from one generator, %d calling: %.1f million a second, %.5f allocations each (target: 4 million, none)\n",
		goroutines, rates[runs/2]/1e6, float64(after.Mallocs-before.Mallocs)/(ids*runs))
	return nil
}

// balance reports the worst of many short spells: over a long one, any IDs look even.
func balance(ctx context.Context, g *spreadid.Generator) error {
	const regions, spell = 16, 1000
	splits, err := spreadid.DefaultLayout().Splits(regions)
	if err != nil {
		return err
	}
	busiest := 0
	for range 1000 {
		counts := make([]int, regions)
		for range spell {
			id, err := g.Next(ctx)
			if err != nil {
				return err
			}
			region, _ := slices.BinarySearch(splits, id+1)
			counts[region]++
		}
		busiest = max(busiest, slices.Max(counts))
	}
	fmt.Printf("Busiest of %d regions in any %d IDs: %.3f of the mean (target: 1.1)\n", regions, spell, float64(busiest)*regions/spell)
	return nil
}
