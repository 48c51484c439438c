// Package analyze reads a log of requests and says why it would load a
// partitioned store unevenly: one key, one tenant, or keys that follow time.
//
// Memory is bounded: a long log is judged from an even sample.
package analyze

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/heatsink/heatsink/internal/human"
)

// The kinds of trouble.
const (
	HotKey     = "hot_key"
	HotTenant  = "hot_tenant"
	Sequential = "sequential_keys"
	Costly     = "costly_command"
	Even       = "even"
	// TooShort is the verdict on a log that shows nothing and is too short to clear.
	TooShort = "too_short"
)

// A Report is the diagnosis of one log.
type Report struct {
	// Verdict is the kind of the first finding, or else Even or TooShort.
	Verdict  string    `json:"verdict"`
	Findings []Finding `json:"findings"`

	Format   string  `json:"format"`
	Columns  Columns `json:"columns,omitzero"`
	Requests int64   `json:"requests"`
	// Analyzed is less than Requests if the log was sampled. Keys counts the distinct keys in it.
	Analyzed int     `json:"analyzed"`
	Keys     int     `json:"keys"`
	Seconds  float64 `json:"seconds,omitempty"`
	Regions  int     `json:"regions"`
	// HashedSkew is the skew of the whole log with keys placed by their hash.
	HashedSkew float64  `json:"hashed_skew"`
	TopKeys    []Share  `json:"top_keys"`
	Notes      []string `json:"notes,omitempty"`
	// CostNote says how far requests could be weighed, unless that is a finding.
	CostNote string `json:"cost_note,omitempty"`
}

// A Finding is one kind of trouble. Skew is the busiest region's requests over the mean.
type Finding struct {
	Kind string `json:"kind"`
	// Subject is the key, the tenant, or the command and its key, with \xNN escapes.
	Subject string `json:"subject,omitempty"`
	// Share is the part of the requests involved; with During, of those made then.
	// For a costly command it is the part of the time, and there is no skew.
	Share float64 `json:"share"`
	// During is set when the trouble fills only a part of the log.
	During     string  `json:"during,omitempty"`
	Summary    string  `json:"summary"`
	Remedy     string  `json:"remedy"`
	SkewNow    float64 `json:"skew_now"`
	SkewAfter  float64 `json:"skew_after"`
	SkewMethod string  `json:"skew_method"`

	weight float64 // the part of the whole log involved
}

// A Share is a key's part of all requests.
type Share struct {
	Key   string  `json:"key"`
	Share float64 `json:"share"`
}

// Diagnose judges the trace, and predicts the balance over so many regions.
func (t *Trace) Diagnose(regions int) Report {
	r := Report{
		Verdict: Even, Findings: []Finding{},
		Format: t.format, Columns: t.columns, Requests: t.total, Analyzed: len(t.requests), Keys: len(t.keys),
		Seconds: t.span().Seconds(), Regions: regions, Notes: t.notes,
	}
	costly, likely := t.weighing.finding()
	if len(t.requests) == 0 { // It has only commands that name no key.
		r.Verdict, r.Findings = Costly, []Finding{*costly}
		return r
	}
	r.HashedSkew = t.hashed(t.requests, regions).skew()
	for _, top := range topKeys(t.requests, 5) {
		r.TopKeys = append(r.TopKeys, Share{t.keyText(top.id), fraction(top.count, len(t.requests))})
	}

	// A hot key would make its tenant and its range look hot too, so it is taken out first.
	hot, rest := t.findHotKey(regions)
	for _, f := range []*Finding{hot, t.findHotTenant(rest, regions), t.findSequence(rest, regions)} {
		if f == nil {
			continue
		}
		// The narrower explanation leads unless the wider one covers clearly more.
		at := slices.IndexFunc(r.Findings, func(earlier Finding) bool { return f.weight > 1.5*earlier.weight })
		if at < 0 {
			at = len(r.Findings)
		}
		r.Findings = slices.Insert(r.Findings, at, *f)
	}
	switch {
	case costly == nil:
		r.CostNote = t.costNote()
	case likely:
		r.Findings = slices.Insert(r.Findings, 0, *costly)
	default:
		r.Findings = append(r.Findings, *costly)
	}
	if len(r.Findings) > 0 {
		r.Verdict = r.Findings[0].Kind
	} else if len(t.requests) < minWindows*minWindow {
		r.Verdict = TooShort
	}
	return r
}

// Headline gives the verdict in a sentence.
func (r Report) Headline() string {
	switch r.Verdict {
	case Even:
		return "No hot spot: no key or tenant stands out, and keys do not follow time."
	case TooShort:
		return fmt.Sprintf("Nothing stands out, but it takes %d requests to tell.", minWindows*minWindow)
	}
	return r.Findings[0].Summary
}

// Extent says how much was read.
func (r Report) Extent() string {
	text := human.Plural(r.Requests, "request")
	if span := time.Duration(r.Seconds * float64(time.Second)); span >= time.Minute {
		text += " in " + span.Round(time.Second).String()
	} else if span >= time.Millisecond {
		text += " in " + span.Round(time.Millisecond).String()
	}
	if int64(r.Analyzed) < r.Requests {
		text += ", judged from a sample of " + humanize.Comma(int64(r.Analyzed))
	}
	return text + ", for " + human.Plural(int64(r.Keys), "key")
}

// bursts cuts a log into the parts in which a short incident is looked for.
func bursts(requests []request) [][]request {
	const parts, smallest = 20, 200
	if n := min(parts, len(requests)/smallest); n > 1 {
		return cut(requests, n)
	}
	return nil
}

// cut divides requests into n runs of equal length.
func cut(requests []request, n int) [][]request {
	parts := make([][]request, n)
	for i := range parts {
		parts[i] = requests[i*len(requests)/n : (i+1)*len(requests)/n]
	}
	return parts
}

// during says when a part of the log took place.
func (t *Trace) during(part []request) string {
	first, last := part[0], part[len(part)-1]
	if !t.timed {
		return fmt.Sprintf("in lines %d to %d", first.line, last.line)
	}
	return fmt.Sprintf("from %s to %s", t.timeText(first.at), t.timeText(last.at))
}

func (t *Trace) span() time.Duration {
	if !t.timed {
		return 0
	}
	return time.Duration(t.requests[len(t.requests)-1].at - t.requests[0].at)
}

func fraction(part, whole int) float64 { return float64(part) / float64(whole) }

func percent(share float64) string {
	if share < 0.02 {
		return fmt.Sprintf("%.1f%%", 100*share)
	}
	return fmt.Sprintf("%.0f%%", 100*share)
}
