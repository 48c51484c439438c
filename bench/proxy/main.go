// Proxy measures the Redis proxy against its speed targets, beside bare Redis
// and twemproxy. docs/benchmarks.md describes the method.
//
//	go run ./bench/proxy [-rows REGEXP] [-duration 2s] [-repeats 3]
package main

import (
	"flag"
	"fmt"
	"log"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/heatsink/heatsink/internal/testenv"
)

// A row measures one line of the targets, on servers of its own.
type row struct {
	name, title string
	run         func(*bench)
}

var rows = []row{
	{"cold-pipelined", "Cold GETs over 100,000 keys, 16 deep", coldPipelined},
	{"cold-unpipelined", "Cold GETs over 100,000 keys, no pipelining", coldUnpipelined},
	{"hot-get", "One hot GET, 16 deep", hotGet},
	{"hot-zrevrange", "One hot ZREVRANGE 0 99 WITHSCORES, 16 deep", hotZrevrange},
	{"hot-incr", "One hot INCR", hotIncr},
	{"incr-expire", "One hot INCR with EXPIRE, 16 pairs deep", incrExpire},
	{"combining", "Combining INCR against not combining, no pipelining", combining},
	{"idle", "10,000 idle connections", idle},
	{"scaling", "Ten times the keys, the connections or the depth", scaling},
	{"mget", "MGET of 3,000 and 30,000 keys over three shards", mget},
	{"cluster", "Cluster against three standalone shards", cluster},
	{"stampede", "1,000 cache-aside callers over two nodes; the key expires", stampede},
	{"bypass-write", "A write that bypasses the node", bypassWrite},
	{"failover", "A primary crashes and its replica is promoted", failover},
	{"intervention", "An intervention made on another node", intervention},
}

// bench is what a row works with.
type bench struct {
	testenv.T
	binary   string
	duration time.Duration
	repeats  int
	score    *struct{ met, missed int }
}

func main() {
	log.SetFlags(0)
	b := bench{score: new(struct{ met, missed int })}
	pattern := flag.String("rows", "", "run only the rows whose names match this `regexp`")
	list := flag.Bool("list", false, "list the rows")
	flag.StringVar(&b.binary, "binary", "", "the heatsink `program` to measure; by default it is built")
	flag.DurationVar(&b.duration, "duration", 2*time.Second, "how long each measurement lasts")
	flag.IntVar(&b.repeats, "repeats", 3, "how many measurements a median is taken of")
	flag.Parse()

	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		log.Fatalf("-rows: %v", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !wanted.MatchString(r.name) })
	switch {
	case len(chosen) == 0:
		log.Fatalf("-rows %s matches no row; -list names them", wanted)
	case b.repeats < 1 || b.duration <= 0:
		log.Fatal("-repeats and -duration must be above 0")
	case *list:
		for _, r := range chosen {
			fmt.Printf("%-18s%s\n", r.name, r.title)
		}
		return
	}

	runtime.GOMAXPROCS(1) // The load generator leaves the other cores to the servers.
	testenv.Main(func(t testenv.T) {
		if b.binary == "" {
			b.binary = testenv.BuildHeatsink(t)
		}
		fmt.Printf("%d cores, %s, medians of %d runs of %v\n", runtime.NumCPU(), runtime.Version(), b.repeats, b.duration)
		var failed []string
		for _, r := range chosen {
			fmt.Printf("\n%s: %s\n", r.name, r.title)
			if !b.scoped(r.run) {
				failed = append(failed, r.name)
			}
		}
		fmt.Printf("\n%d targets met, %d missed\n", b.score.met, b.score.missed)
		if failed != nil {
			t.Fatalf("could not measure %v", failed)
		}
	})
}

// scoped runs f, stops the servers that it started, and reports whether it succeeded.
func (b *bench) scoped(f func(*bench)) bool {
	return testenv.Scope(func(t testenv.T) {
		inner := *b
		inner.T = t
		f(&inner)
	})
}

func (b *bench) check(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

func (b *bench) atMost(what string, got, limit float64) {
	b.verdict(what, got, "at most", limit, got <= limit)
}

func (b *bench) atLeast(what string, got, limit float64) {
	b.verdict(what, got, "at least", limit, got >= limit)
}

func (b *bench) verdict(what string, got float64, relation string, limit float64, met bool) {
	word := "met"
	if met {
		b.score.met++
	} else {
		word = "MISSED"
		b.score.missed++
	}
	fmt.Printf("  %-7s%s: %.3g (%s %g)\n", word, what, got, relation, limit)
}

// quantile sorts values, and returns the one below which the share q of them lie.
func quantile[V float64 | time.Duration](values []V, q float64) V {
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
