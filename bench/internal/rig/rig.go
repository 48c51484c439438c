// Package rig is what the benchmarks of the Redis proxy share: their flags and verdicts, nodes to measure, and a load generator.
package rig

import (
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"slices"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

// A Row measures one line of the targets, on servers of its own.
type Row struct {
	Name, Title string
	Run         func(*Bench)
}

// Bench is what a row works with.
type Bench struct {
	testenv.T
	Binary   string
	Released string // an earlier build to compare with, or ""
	Peer     string // a predixy program to compare with, or ""
	Duration time.Duration
	Repeats  int
	score    *struct{ met, missed int }
}

// Main parses the flags, and runs the rows that they choose.
func Main(rows []Row) {
	log.SetFlags(0)
	b := Bench{score: new(struct{ met, missed int })}
	pattern := flag.String("rows", "", "run only the rows whose names match this `regexp`")
	list := flag.Bool("list", false, "list the rows")
	flag.StringVar(&b.Binary, "binary", "", "the heatsink `program` to measure; by default it is built")
	flag.StringVar(&b.Released, "released", "", "an earlier heatsink `program`, for the rows that compare with one")
	flag.StringVar(&b.Peer, "peer", os.Getenv("PEER"), "a predixy `program`, to measure beside twemproxy")
	flag.DurationVar(&b.Duration, "duration", 2*time.Second, "how long each measurement lasts")
	flag.IntVar(&b.Repeats, "repeats", 3, "how many measurements a median is taken of")
	flag.Parse()

	wanted, err := regexp.Compile(*pattern)
	if err != nil {
		log.Fatalf("-rows: %v", err)
	}
	chosen := slices.DeleteFunc(slices.Clone(rows), func(r Row) bool { return !wanted.MatchString(r.Name) })
	switch {
	case len(chosen) == 0:
		log.Fatalf("-rows %s matches no row; -list names them", wanted)
	case b.Repeats < 1 || b.Duration <= 0:
		log.Fatal("-repeats and -duration must be above 0")
	case *list:
		for _, r := range chosen {
			fmt.Printf("%-18s%s\n", r.Name, r.Title)
		}
		return
	}

	runtime.GOMAXPROCS(1) // The load generator leaves the other cores to the servers.
	testenv.Main(func(t testenv.T) {
		if b.Binary == "" {
			b.Binary = testenv.BuildHeatsink(t)
		}
		fmt.Printf("%d cores, %s, medians of %d runs of %v\n", runtime.NumCPU(), runtime.Version(), b.Repeats, b.Duration)
		var failed []string
		for _, r := range chosen {
			fmt.Printf("\n%s: %s\n", r.Name, r.Title)
			if !b.Scoped(r.Run) {
				failed = append(failed, r.Name)
			}
		}
		fmt.Printf("\n%d targets met, %d missed\n", b.score.met, b.score.missed)
		if failed != nil {
			t.Fatalf("could not measure %v", failed)
		}
	})
}

// Scoped runs f, stops the servers that it started, and reports whether it succeeded.
func (b *Bench) Scoped(f func(*Bench)) bool {
	return testenv.Scope(func(t testenv.T) {
		inner := *b
		inner.T = t
		f(&inner)
	})
}

// Check ends the row if there is an error.
func (b *Bench) Check(err error) {
	if err != nil {
		b.Fatalf("%v", err)
	}
}

// AtMost prints and counts whether a figure keeps within its target.
func (b *Bench) AtMost(what string, got, limit float64) {
	b.verdict(what, got, "at most", limit, got <= limit)
}

// AtLeast prints and counts whether a figure reaches its target.
func (b *Bench) AtLeast(what string, got, limit float64) {
	b.verdict(what, got, "at least", limit, got >= limit)
}

func (b *Bench) verdict(what string, got float64, relation string, limit float64, met bool) {
	word := "met"
	if met {
		b.score.met++
	} else {
		word = "MISSED"
		b.score.missed++
	}
	fmt.Printf("  %-7s%s: %.3g (%s %g)\n", word, what, got, relation, limit)
}

// Quantile sorts values, and returns the one below which the share q of them lie.
func Quantile[V float64 | time.Duration](values []V, q float64) V {
	slices.Sort(values)
	return values[min(int(q*float64(len(values))), len(values)-1)]
}

// Milliseconds returns d in the unit that the tables use.
func Milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }
