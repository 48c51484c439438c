package spreadid_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"slices"
	"time"

	"github.com/heatsink/heatsink/spreadid"
)

func Example() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "ids") // in a service, a directory that outlives the process
	defer os.RemoveAll(dir)

	ids, err := spreadid.New(ctx, spreadid.Fixed(7, dir), spreadid.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer ids.Close()

	splits, _ := spreadid.DefaultLayout().Splits(4)
	perRegion := make([]int, 4)
	for range 1000 {
		id, err := ids.Next(ctx)
		if err != nil {
			log.Panic(err)
		}
		region, _ := slices.BinarySearch(splits, id+1)
		perRegion[region]++
	}
	fmt.Println(perRegion)
	// Output: [250 250 250 250]
}

// An ID can carry a small value, here a country's calling code.
func ExampleGenerator_NextWith() {
	ctx := context.Background()
	dir, _ := os.MkdirTemp("", "ids")
	defer os.RemoveAll(dir)

	layout, _ := spreadid.ParseLayout("counter=6,time=37,tick=10ms,machine=6,sequence=4,meta=10")
	ids, err := spreadid.New(ctx, spreadid.Fixed(7, dir), spreadid.Options{Layout: layout})
	if err != nil {
		log.Panic(err)
	}
	defer ids.Close()

	id, _ := ids.NextWith(ctx, 358)
	fmt.Println(layout.Decode(id).Meta)
	// Output: 358
}

func ExampleLayout_Splits() {
	splits, _ := spreadid.DefaultLayout().Splits(4)
	for _, id := range splits {
		fmt.Printf("%x\n", id.Key())
	}
	// Output:
	// 2000000000000000
	// 4000000000000000
	// 6000000000000000
}

func ExampleLayout_Ranges() {
	day := time.Date(2026, time.March, 1, 0, 0, 0, 0, time.UTC)
	ranges := spreadid.DefaultLayout().Ranges(day, day.AddDate(0, 0, 1))
	fmt.Println(len(ranges), "ranges; the first is id BETWEEN", ranges[0].First, "AND", ranges[0].Last)
	// Output: 256 ranges; the first is id BETWEEN 1200409804800000 AND 1203240959999999
}
