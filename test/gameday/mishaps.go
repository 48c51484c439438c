package main

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// A mishap is trouble to bring upon a shop's database, with the right answer.
type mishap struct {
	name string
	// class is the culprit's, if it is a job, and limited says that there are many of those.
	class             string
	limited, harmless bool
	// starves says that it would take the processors from the app and the node too, so the database is kept to one.
	starves bool
	// inject begins it. What the crew does stops with the cause.
	inject func(*shop, *crew)
}

func mishaps() []mishap {
	reports := func(name, how string) mishap {
		return mishap{name: name, class: "ReportJob", limited: true, inject: func(s *shop, _ *crew) { s.breakReports(how) }}
	}
	return []mishap{
		{name: "slow-reports", class: "ReportJob", limited: true, inject: func(s *shop, c *crew) {
			s.breakReports("slow")
			s.enqueue(c, "MailJob", "hooli", 7)
		}},
		{name: "idle-holder", class: "SettleJob", inject: func(s *shop, _ *crew) { s.once("SettleJob", 600) }},
		{name: "lock-clears", class: "SettleJob", inject: func(s *shop, _ *crew) { s.once("SettleJob", 15) }},
		reports("long-queries", "endless"),
		reports("missing-index", "scan"),
		reports("query-loop", "loop"),
		{name: "waiting-alter", class: "YearEndJob", inject: alterBehindReport},
		reports("connections", "connections"),
		{name: "web-query", starves: true, inject: badPage},
		{name: "backup-and-report", harmless: true, inject: backUp},
	}
}

func alterBehindReport(s *shop, c *crew) {
	s.once("YearEndJob", 300)
	c.wg.Go(func() {
		time.Sleep(time.Second)
		_, _ = s.server.DB.ExecContext(c.ctx, "ALTER TABLE orders ADD COLUMN note VARCHAR(40)") // The orders show that it waits.
	})
}

// badPage has users ask for a page that would take minutes, eight times a second, until the server has no connection left.
func badPage(s *shop, c *crew) {
	c.every(time.Second/8, func() {
		c.wg.Go(func() {
			const query = "SELECT COUNT(*) FROM events a JOIN events b ON a.amount + b.amount = 7 WHERE a.id < 4000"
			_, _ = s.web.ExecContext(c.ctx, query) // It is meant to be cancelled.
		})
	})
}

func backUp(s *shop, _ *crew) {
	s.once("YearEndJob", 300)
	if s.postgres {
		s.startTool(filepath.Join(s.bin, "pg_dump"), s.server.URL)
		return
	}
	host, port, _ := strings.Cut(s.server.Addr, ":")
	s.startTool(testenv.Binary(s, "mariadb-dump"), "--no-defaults", "-h", host, "-P", port, "-uadmin", "-psecret", "--single-transaction", "app")
}

// An aftermath is what one run of a mishap showed. Times count from the injection, and are zero for never.
type aftermath struct {
	incidents   []heatsink.Incident
	actions     []heatsink.Intervention
	acted, back time.Duration
	jobs, pages float64       // the others' throughput while the cause lasted, over their normal one
	innocent    int           // of their jobs that failed
	drained     time.Duration // from the end of the cause
}

func (m mishap) run(t testenv.T, p plan, database string, g guard) (a aftermath) {
	s := startShop(t, p, m, database, g)
	day, cause := s.trade(), newCrew(t)
	time.Sleep(3 * time.Second) // for every worker to connect
	s.awaitWorkers()
	calm := time.Now()
	time.Sleep(p.warm - 3*time.Second)
	began := time.Now()
	m.inject(s, cause)
	time.Sleep(p.lasts)
	ended := time.Now()
	s.lower(culprit)
	cause.stop()
	s.wake()
	if g == autopilot && p.drain > 0 {
		a.drained = s.awaitCalm(ended, p.drain)
	}
	day.stop()
	s.record(p.record, database+"-"+m.name)
	a.incidents, a.actions = s.incidents(), s.actions()
	for _, iv := range a.actions {
		a.acted = iv.CreatedAt.Sub(began) // The first is last.
	}

	var others tally
	for _, run := range s.journal.Runs("") {
		switch {
		case run.Tenant == "hooli" || run.Tenant == culprit && run.Class == m.class:
		case run.Succeeded():
			others.add(run.End)
		case run.Failed:
			a.innocent++
		}
	}
	share := func(t *tally, from, to time.Time) float64 { return t.rate(from, to) / t.rate(calm, began) }
	a.jobs, a.pages = share(&others, began, ended), share(&s.pages, began, ended)
	// They are back at the end of the first two seconds at 90% after any action, if they keep that until the end.
	const window = 2 * time.Second
	least := func(from, to time.Time) float64 { return min(share(&others, from, to), share(&s.pages, from, to)) }
	for to := began.Add(a.acted + window); to.Add(window).Before(ended) && a.back == 0; to = to.Add(time.Second / 4) {
		if min(least(to.Add(-window), to), least(to, ended)) >= 0.9 {
			a.back = to.Sub(began)
		}
	}
	return a
}

// awaitWorkers waits out the backlog of the workers' start, which would inflate the normal throughput.
func (s *shop) awaitWorkers() {
	testenv.Eventually(s, "the workers to catch up", func() error {
		ended := slices.DeleteFunc(s.journal.Runs(""), func(r testenv.Run) bool { return r.End.IsZero() })
		if behind := int(s.labels.Load()) - len(ended); behind > 2 {
			return fmt.Errorf("%d jobs are not done", behind)
		}
		return nil
	})
}

// awaitCalm returns how long it took for every rule, held job and incident to go, or zero.
func (s *shop) awaitCalm(since time.Time, patience time.Duration) time.Duration {
	client := s.client()
	for ; time.Since(since) < patience; time.Sleep(time.Second / 2) {
		active, err := client.Active(context.Background())
		must(s, err)
		held, err := client.HeldJobs(context.Background(), heatsink.JobFilter{})
		must(s, err)
		open := slices.ContainsFunc(s.incidents(), func(in heatsink.Incident) bool { return in.State != apiv1.IncidentEnded })
		if len(active) == 0 && held.Total == 0 && !open {
			took := time.Since(since)
			time.Sleep(closing) // for a second incident to open in
			return took
		}
	}
	return 0
}

func (m mishap) on(database string) scenario {
	return scenario{database + "/" + m.name, func(t testenv.T, p plan) bool {
		runs := map[guard]aftermath{}
		w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
		fmt.Fprintln(w, "\tothers' jobs\tweb pages\tback at 90% after\tothers' jobs failed")
		for _, g := range []guard{unguarded, ptKill, autopilot} {
			if g == autopilot && !p.protection || g != autopilot && !p.bare || g == ptKill && database == "postgres" {
				continue
			}
			if !testenv.Scope(func(t testenv.T) { runs[g] = m.run(t, p, database, g) }) {
				t.Fatalf("%s could not be played", m.name)
			}
			a := runs[g]
			fmt.Fprintf(w, "%s\t%.2f\t%.2f\t%s\t%d\n", g, a.jobs, a.pages, seconds(a.back), a.innocent)
		}
		must(t, w.Flush())
		return !p.protection || m.score(p, runs)
	}}
}

func (m mishap) score(p plan, runs map[guard]aftermath) bool {
	var s score
	a := runs[autopilot]
	describe(a.incidents)
	if m.harmless {
		s.target(len(a.incidents)+len(a.actions) == 0, "no incident and no action: %d and %d", len(a.incidents), len(a.actions))
		return !s.missed
	}
	if m.limited && !p.untagged {
		s.target(a.acted > 0 && a.acted <= 3*time.Second, "the culprit limited within 3 s: %s", seconds(a.acted))
	}
	if p.cancel && !p.untagged {
		s.target(a.back > 0 && a.back <= 10*time.Second, "the others back at 90%% within 10 s: %s", seconds(a.back))
	}
	astray := slices.DeleteFunc(slices.Clone(a.actions), m.isAimedAt)
	s.target(len(astray) == 0, "no innocent job limited or cancelled: %d of %d actions went astray", len(astray), len(a.actions))
	if bare, played := runs[unguarded]; played {
		const noise = 0.05
		s.target(a.jobs >= min(bare.jobs, 1)-noise && a.pages >= min(bare.pages, 1)-noise, "no worse for the others than with no protection")
	}
	if p.drain > 0 {
		s.target(a.drained > 0 && len(a.incidents) == 1,
			"all is gone after the cause, in one incident: %s, and %d", seconds(a.drained), len(a.incidents))
	}
	return !s.missed
}

// isAimedAt reports whether an intervention can reach only the culprit.
func (m mishap) isAimedAt(iv heatsink.Intervention) bool {
	if iv.Kind == apiv1.KindCancel {
		itself := iv.Params["job"] == m.class && iv.Params["tenant"] == culprit
		return itself || iv.Params["job"] == "" && cmp.Or(iv.Params["idle"], iv.Params["query"]) != ""
	}
	return iv.Target == "class="+m.class+" tenant="+culprit
}
