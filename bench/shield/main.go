// Command shield measures a hit, a fleet's queries for one key, and the balance of a hot key's copies.
package main

import (
	"context"
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/test/testenv"
)

const key = "link:viral"

func main() {
	rows := flag.String("rows", "hit,fleet,copies", "what to measure")
	duration := flag.Duration("duration", 10*time.Second, "how long each fleet is read")
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		for row := range strings.SplitSeq(*rows, ",") {
			switch row {
			case "hit":
				hits(t)
			case "fleet":
				fleets(t, *duration)
			case "copies":
				copies(t, *duration/2)
			default:
				t.Fatalf("there is no row %q", row)
			}
		}
	})
}

// readFlatOut has a goroutine for each instance read the key until stop is called.
func readFlatOut(t testenv.T, instances []*shield.Shield[string]) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var readers sync.WaitGroup
	failures := make([]error, len(instances))
	for i, s := range instances {
		readers.Go(func() {
			for n := 1; ctx.Err() == nil && failures[i] == nil; n++ {
				_, failures[i] = s.Get(context.Background(), key)
				if n%100 == 0 {
					runtime.Gosched() // the instances share this process's cores
				}
			}
		})
	}
	return func() {
		cancel()
		readers.Wait()
		for i, s := range instances {
			s.Close()
			check(t, failures[i])
		}
	}
}

func gets(instances []*shield.Shield[string]) (sum float64) {
	for _, s := range instances {
		sum += float64(s.Stats().Gets)
	}
	return sum
}

func verdict(target string, met bool) string {
	if met {
		return fmt.Sprintf("(target: %s; met)", target)
	}
	return fmt.Sprintf("(target: %s; MISSED)", target)
}

func check(t testenv.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}
