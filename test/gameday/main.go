// Command gameday injects incidents into real servers, without Heatsink's
// protection and then with autopilot. docs/reference/figures.md has the method and the figures.
package main

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink/test/testenv"
)

// A plan is what every scenario is told.
type plan struct {
	binary           string
	warm, lasts      time.Duration
	soak             time.Duration
	record           string
	bare, protection bool
	celery           bool

	// These are for the scenarios on a shop.
	drain            time.Duration
	cancel, untagged bool
}

// A scenario reports whether it met its targets.
type scenario struct {
	name string
	play func(testenv.T, plan) bool
}

func scenarios() []scenario {
	var all []scenario
	for _, f := range faults() {
		all = append(all, scenario{f.name, f.play})
	}
	all = append(all, scenario{"queue-flood", queueFlood})
	for _, database := range []string{"postgres", "mariadb"} {
		for _, m := range mishaps() {
			all = append(all, m.on(database))
		}
	}
	for _, name := range []string{"bad-query", "queue-flood", "postgres/slow-reports", "mariadb/long-queries"} {
		all = append(all, onCelery(all, name))
	}
	return append(all, scenario{"even-rise", evenRise}, scenario{"no-culprit", noCulprit}, scenario{"traces", traces}, scenario{"soak", soak})
}

func main() {
	var p plan
	var names []string
	for _, s := range scenarios() {
		names = append(names, s.name)
	}
	only := flag.String("only", ".", "play the scenarios that match: "+strings.Join(names, ", "))
	flag.DurationVar(&p.drain, "drain", 3*time.Minute, "how long a shop may take to be rid of its rules, once the cause has ended; 0 does not wait")
	flag.BoolVar(&p.cancel, "cancel", true, "let autopilot cancel a shop's queries")
	flag.BoolVar(&p.untagged, "untagged", false, "leave a shop's statements without tags")
	flag.DurationVar(&p.warm, "warm", 15*time.Second, "ordinary traffic before each incident; autopilot needs ten seconds")
	flag.DurationVar(&p.lasts, "for", 26*time.Second, "how long each incident goes on; without protection, half of that")
	flag.DurationVar(&p.soak, "soak", 20*time.Minute, "how long the soak lasts")
	flag.BoolVar(&p.bare, "unprotected", true, "play each incident without protection")
	flag.BoolVar(&p.protection, "protected", true, "play each incident with autopilot")
	flag.StringVar(&p.record, "record", "", "write autopilot's samples to this folder, such as internal/autopilot/testdata/scenarios")
	flag.Parse()
	testenv.Main(func(t testenv.T) {
		wanted, err := regexp.Compile(*only)
		must(t, err)
		p.binary = testenv.BuildHeatsink(t)
		var played, missed []string
		for _, s := range scenarios() {
			if !wanted.MatchString(s.name) {
				continue
			}
			fmt.Printf("\n== %s\n", s.name)
			played = append(played, s.name)
			var met bool
			testenv.Scope(func(t testenv.T) { met = s.play(t, p) })
			if !met {
				missed = append(missed, s.name)
			}
		}
		if len(played) == 0 {
			t.Fatalf("no scenario matches %q", *only)
		}
		if len(missed) > 0 {
			t.Fatalf("targets were missed in %v", missed)
		}
	})
}

func must(t testenv.T, err error) {
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// A score prints verdicts, and remembers a miss.
type score struct{ missed bool }

func (s *score) target(met bool, format string, args ...any) {
	verdict := "met   "
	if !met {
		verdict, s.missed = "MISSED", true
	}
	fmt.Printf("%s %s\n", verdict, fmt.Sprintf(format, args...))
}
