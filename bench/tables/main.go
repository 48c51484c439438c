// Command tables measures salts, bulk loads and scans, on Pebble and on HBase.
package main

import (
	"flag"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/heatsink/heatsink/table/hbasetable"
	"github.com/heatsink/heatsink/table/pebbletable"
	"github.com/heatsink/heatsink/test/testenv"
)

func main() {
	only := flag.String("only", "", "run the parts that match: pebble, memory, hbase")
	rows := flag.Int("rows", 1_000_000, "rows to put, load and scan")
	repeats := flag.Int("repeats", 3, "runs of each load; scans have two more")
	child := flag.Bool("child", false, "for the memory part: load the rows and do nothing else")
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		b := &bench{t: t, rows: *rows, repeats: *repeats}
		if *child {
			b.loadAlone()
			return
		}
		wanted, err := regexp.Compile(*only)
		b.check(err)
		if wanted.MatchString("pebble") {
			b.db, err = pebbletable.Open(t.TempDir())
			b.check(err)
			b.engine("Pebble", 3)
		}
		if wanted.MatchString("memory") {
			b.memory()
		}
		if wanted.MatchString("hbase") {
			b.db, err = hbasetable.Open(testenv.StartHBase(t, testenv.HBaseOptions{Benchmark: true}).URL)
			b.check(err)
			b.engine("HBase", 5)
		}
	})
}

func timed(f func()) time.Duration {
	start := time.Now()
	f()
	return time.Since(start)
}

func median(times []time.Duration) float64 {
	return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
}

func target(met bool, format string, args ...any) {
	verdict := "MISSED"
	if met {
		verdict = "met"
	}
	fmt.Printf("  %-6s %s\n", verdict, fmt.Sprintf(format, args...))
}
