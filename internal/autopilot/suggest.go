package autopilot

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/human"
	"github.com/heatsink/heatsink/internal/jobrule"
	"github.com/heatsink/heatsink/jobs"
)

// maxName is the longest class or tenant that a remedy may name. A longer one may have been cut short.
const maxName = 256

// reason ties an intervention to an incident, for a person who makes it with a command.
func reason(id string) string { return "incident " + id }

// madeFor reports whether an intervention names an incident or, naming none, was aimed at its culprit since it began.
func madeFor(in apiv1.Incident, iv apiv1.Intervention) bool {
	if iv.Incident != "" {
		return iv.Incident == in.ID
	}
	// The first stored format has only the reason.
	return strings.Contains(iv.Reason, reason(in.ID)) || !iv.CreatedAt.Before(in.StartedAt) && aimedAt(in, iv)
}

func aimedAt(in apiv1.Incident, iv apiv1.Intervention) bool {
	c := in.Culprit
	if c == nil {
		return false
	}
	if suggested(in, iv.Kind, iv.Target) {
		return true
	}
	onRedis := in.Kind == apiv1.IncidentFlood || in.Kind == apiv1.IncidentSkew
	switch iv.Kind {
	case apiv1.KindCap:
		return onRedis && iv.Target == c.Tenant
	case apiv1.KindBlock:
		command, _, _ := strings.Cut(iv.Target, " ")
		return command == c.Command
	case apiv1.KindPin:
		return iv.Target == c.Key
	}
	// A rule for a whole queue is not aimed at anyone, and the culprit's queue is not known.
	rule, err := jobrule.Parse(iv.Kind, iv.Target, iv.Params)
	named := rule.Class != "" || rule.Tenant != ""
	blamed := jobs.Job{Class: c.Class, Tenant: c.Tenant, Queue: rule.Queue}
	return err == nil && !onRedis && named && rule.Matches(blamed)
}

func suggested(in apiv1.Incident, kind, target string) bool {
	req := requestOf(*cmp.Or(in.Suggestion, new(apiv1.Suggestion)))
	return req.Kind == kind && req.Target == target
}

// suggest completes a remedy. It returns nil if no command could name the culprit.
func suggest(id string, f finding, lasts time.Duration) *apiv1.Suggestion {
	r, c := f.remedy, f.culprit
	if r == nil || strings.ContainsAny(c.Class+c.Tenant, "\x00\uFFFD") || max(len(c.Class), len(c.Tenant)) > maxName {
		return nil
	}
	req, text, expiry := r.Request, r.Text+", for "+span(lasts), span(lasts)
	if r.lasting {
		text, expiry, lasts = r.Text, "", 0
	}
	req.Incident, req.Reason, req.ForSeconds = id, reason(id), lasts.Seconds()
	return &apiv1.Suggestion{
		Text:    strings.TrimSpace(text + ". " + strings.TrimSpace(r.Effect)),
		Command: r.commandLine(human.Flags("for", expiry, "reason", req.Reason)),
		Request: &req, JobRule: r.rule, Cap: r.cap, ForSeconds: req.ForSeconds,
	}
}

// commandLine is the remedy for a shell. An argument that starts with a dash must not be taken for a flag.
func (r *Remedy) commandLine(moreFlags string) string {
	var args strings.Builder
	for _, arg := range r.Args {
		args.WriteString(" " + human.ShellWord(arg))
	}
	if slices.ContainsFunc(r.Args, func(arg string) bool { return strings.HasPrefix(arg, "-") }) {
		return r.Command + r.flags + moreFlags + " --" + args.String()
	}
	return r.Command + args.String() + r.flags + moreFlags
}

// round keeps two significant digits.
func round(x float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(x, 'e', 1, 64), 64)
	return rounded
}

func figure(x float64) string { return strconv.FormatFloat(round(x), 'f', -1, 64) }

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*min(share, 1)) }

// span writes 10m, not 10m0s.
func span(d time.Duration) string {
	text := d.String()
	if strings.HasSuffix(text, "m0s") {
		return strings.TrimSuffix(text, "0s")
	}
	return text
}
