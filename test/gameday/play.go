package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// closing is the end of a run, over which the culprit's load is measured.
const closing = 5 * time.Second

// An outcome is what one run of a fault showed. Times count from the injection, and are zero for never.
type outcome struct {
	incidents []heatsink.Incident
	actions   int
	// held is when the culprit was restrained, and recovered when the incident was marked contained.
	held, recovered time.Duration
	load            float64 // the culprit's commands or jobs a second, at the end
	// The other tenants' throughput, over their normal one.
	requests, jobs, writes float64
	enqueued, lost         int
	// harmless is how many jobs the biggest tenant ran for each that the culprit enqueued.
	harmless float64
}

func (f fault) run(t testenv.T, p plan, protected bool) (o outcome) {
	r := startRig(t, p.binary, rigOptions{protected: protected, celery: p.celery, record: p.record != ""})
	if f.prepare != nil {
		f.prepare(r)
	}
	c := r.ordinary()
	time.Sleep(2 * time.Second) // for every client to start
	calm := time.Now()
	time.Sleep(p.warm - 2*time.Second)

	began, lasts := time.Now(), p.lasts
	if !protected {
		lasts /= 2
	}
	f.inject(r, c)
	time.Sleep(lasts - closing)
	counts, lastPart := r.bitcounts(), time.Now()
	time.Sleep(closing)
	counts, ended := r.bitcounts()-counts, time.Now()
	o.incidents, o.actions = r.incidents(), len(r.actions())
	if protected {
		r.record(p.record, f.name)
	}
	c.stop()

	from := lastPart
	if i := slices.IndexFunc(o.incidents, f.is); i >= 0 && protected {
		in := o.incidents[i]
		if j := slices.IndexFunc(in.Timeline, func(s apiv1.Step) bool { return s.What == apiv1.StepContained }); j >= 0 {
			o.recovered = in.Timeline[j].At.Sub(began)
			from = began.Add(min(o.recovered, lastPart.Sub(began)))
		}
		if in.Action != nil {
			o.held = in.Action.At.Sub(began)
		} else if f.kind == apiv1.IncidentHotKey {
			o.held = o.recovered // the cache acts sooner, but this is when the incident says so
		}
	}
	var others, own, harmless tally
	for _, run := range r.journal.Runs("") {
		if run.Tenant == biggest && run.Succeeded() {
			harmless.add(run.End)
		}
		if run.Tenant != culprit && run.Succeeded() {
			others.add(run.End)
		} else if run.Tenant == culprit && run.Class == f.culprit.Class {
			own.add(run.Start)
		}
	}
	o.load = own.rate(lastPart, ended) + float64(counts)/ended.Sub(lastPart).Seconds()
	o.harmless = harmless.rate(began, ended) / r.culpritsJobs.rate(began, ended)
	share := func(t *tally) float64 { return t.rate(from, ended) / t.rate(calm, began) }
	o.requests, o.jobs, o.writes = share(&r.requests), share(&others), share(&r.writes)
	o.enqueued, o.lost = r.settle()
	return o
}

func (r *rig) bitcounts() (n int) {
	for _, shard := range r.shards {
		n += shard.Calls("bitcount")
	}
	return n
}

// is reports whether an incident has the right kind and culprit.
func (f fault) is(in heatsink.Incident) bool {
	c := cmp.Or(in.Culprit, &apiv1.Culprit{})
	// Whichever opens first takes the cause for its own.
	kind := in.Kind == f.kind || f.kind == apiv1.IncidentStore && in.Kind == apiv1.IncidentOverload
	return kind && c.Strong && apiv1.Culprit{Key: c.Key, Class: c.Class, Tenant: c.Tenant} == f.culprit
}

func (f fault) play(t testenv.T, p plan) bool {
	var without, with *outcome
	for _, side := range []struct {
		wanted bool
		into   **outcome
	}{{p.bare, &without}, {p.protection, &with}} {
		if side.wanted && !testenv.Scope(func(t testenv.T) { *side.into = new(f.run(t, p, side.into == &with)) }) {
			t.Fatalf("%s could not be played", f.name)
		}
	}
	must(t, sideBySide(without, with))
	if with == nil {
		return true
	}
	describe(with.incidents)
	var s score
	s.target(len(with.incidents) == 1 && f.is(with.incidents[0]) && with.actions <= 1,
		"one incident for the fleet, with the right culprit, and at most one action: %d and %d", len(with.incidents), with.actions)
	s.target(with.harmless >= 10, "another tenant ran ten times as many harmless jobs: %.1f times", with.harmless)
	s.target(with.held > 0 && with.held <= 10*time.Second,
		"the culprit held down within 10 s, with no person: %s, and the signal well again after %s", seconds(with.held), seconds(with.recovered))
	worst := min(with.requests, with.jobs, with.writes)
	s.target(with.recovered > 0 && worst >= 0.9, "the other tenants at 0.9 of their throughput or more: %.2f", worst)
	s.target(with.lost == 0, "no job lost: %d of %d", with.lost, with.enqueued)
	return !s.missed
}

func sideBySide(without, with *outcome) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	row := func(name string, cell func(*outcome) string) {
		for _, o := range []*outcome{without, with} {
			name += "\t"
			if o != nil {
				name += cell(o)
			}
		}
		fmt.Fprintln(w, name)
	}
	fmt.Fprintln(w, "\tunprotected\tautopilot: act")
	row("culprit held down after", func(o *outcome) string { return seconds(o.held) })
	row("signal well again after", func(o *outcome) string { return seconds(o.recovered) })
	row("culprit's load at the end", func(o *outcome) string { return fmt.Sprintf("%.1f/s", o.load) })
	row("others' Redis requests", func(o *outcome) string { return fmt.Sprintf("%.2f", o.requests) })
	row("others' jobs", func(o *outcome) string { return fmt.Sprintf("%.2f", o.jobs) })
	row("others' SQL writes", func(o *outcome) string { return fmt.Sprintf("%.2f", o.writes) })
	row("jobs lost", func(o *outcome) string { return fmt.Sprintf("%d of %d", o.lost, o.enqueued) })
	return w.Flush()
}

func seconds(d time.Duration) string {
	if d == 0 {
		return "never"
	}
	return fmt.Sprintf("%.1f s", d.Seconds())
}

func describe(incidents []heatsink.Incident) {
	for _, in := range slices.Backward(incidents) {
		for _, step := range in.Timeline {
			fmt.Printf("  %s %s %s\n", in.ID, step.At.Local().Format(time.TimeOnly), step.Text)
		}
		for _, sentence := range in.Evidence {
			fmt.Printf("  %s evidence %s\n", in.ID, sentence)
		}
	}
}
