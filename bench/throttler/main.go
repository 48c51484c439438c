// Command throttler measures the throttler against its targets, on real MariaDB
// replication. docs/reference/figures.md has the method and the current figures.
package main

import (
	"flag"
	"fmt"
	"regexp"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink/test/testenv"
)

func main() {
	var (
		rows     = flag.String("rows", ".", "measure only the rows that match: pacing, frozen, start, checks")
		duration = flag.Duration("duration", time.Minute, "how long the writers of the pacing row run")
		svg      = flag.String("svg", "", "write the lag chart to this file, such as docs/pacing.svg")
		bare     = flag.String("bare", "", "only serve the bare handler, at this address")
	)
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		if *bare != "" {
			t.Fatalf("%v", serveBare(*bare))
		}
		wanted, err := regexp.Compile(*rows)
		must(t, err)
		binary := testenv.BuildHeatsink(t)
		for _, row := range []struct {
			name    string
			measure func(testenv.T, string)
		}{
			{"pacing", func(t testenv.T, binary string) { pacing(t, binary, *duration, *svg) }},
			{"frozen", frozen}, {"start", start}, {"checks", checks},
		} {
			if !wanted.MatchString(row.name) {
				continue
			}
			fmt.Printf("\n== %s\n", row.name)
			if !testenv.Scope(func(t testenv.T) { row.measure(t, binary) }) {
				t.Fatalf("%s could not be measured", row.name)
			}
		}
	})
}

func must(t testenv.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

func target(met bool, format string, args ...any) {
	verdict := "MISSED"
	if met {
		verdict = "met   "
	}
	fmt.Printf("%s %s\n", verdict, fmt.Sprintf(format, args...))
}

// store returns the settings of a store with a threshold of one second.
func store(db *testenv.MySQL) testenv.Settings {
	return testenv.Settings{"type": "mysql", "primary": db.Primary.URL, "replicas": []string{db.Replicas[0].URL}, "max_lag": "1s"}
}
