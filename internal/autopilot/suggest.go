package autopilot

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
)

// maxName is the longest class or tenant that a remedy may name. A longer one may have been cut short.
const maxName = 256

// reason is what ties an intervention to an incident, whoever makes it and however.
func reason(id string) string { return "incident " + id }

func madeFor(in apiv1.Incident, iv apiv1.Intervention) bool {
	return strings.Contains(iv.Reason, reason(in.ID))
}

// suggest completes a remedy. It returns nil if no command could name the culprit.
func suggest(id string, f finding, lasts time.Duration) *apiv1.Suggestion {
	if names := f.culprit.Class + f.culprit.Tenant; f.remedy == nil || strings.ContainsAny(names, "\x00\uFFFD") ||
		max(len(f.culprit.Class), len(f.culprit.Tenant)) > maxName {
		return nil
	}
	s := *f.remedy
	s.ForSeconds = lasts.Seconds()
	ending := []string{"--for", span(lasts), "--reason", quote(reason(id))}

	if c := s.Cap; c != nil {
		s.Text = fmt.Sprintf("Cap %s at %s requests a second, for %s.", f.culprit.Text, figure(c.Rate), span(lasts))
		words := append([]string{"--rate", figure(c.Rate) + "/s"}, ending...)
		if strings.HasPrefix(c.Tenant, "-") {
			words = append(words, "--", quote(c.Tenant))
		} else {
			words = append([]string{quote(c.Tenant)}, words...)
		}
		s.Command = "heatsink tenant cap " + strings.Join(words, " ")
		return &s
	}

	r, words := s.JobRule, []string{"heatsink jobs rule limit"}
	for _, flag := range [][2]string{{"--class", r.Class}, {"--tenant", r.Tenant}} {
		if strings.HasPrefix(flag[1], "-") {
			words = append(words, flag[0]+"="+quote(flag[1]))
		} else if flag[1] != "" {
			words = append(words, flag[0], quote(flag[1]))
		}
	}
	limit := figure(r.Rate) + " a second"
	if r.Concurrency > 0 {
		limit, words = fmt.Sprint(r.Concurrency, " at a time"), append(words, "--concurrency", strconv.Itoa(r.Concurrency))
	} else {
		words = append(words, "--rate", figure(r.Rate)+"/s")
	}
	s.Text = fmt.Sprintf("Limit %s to %s, for %s. The rest are parked, and run later.", f.culprit.Text, limit, span(lasts))
	s.Command = strings.Join(append(words, ending...), " ")
	return &s
}

var plainWord = regexp.MustCompile(`^[\w@%+:,./-]+$`)

// quote makes s one word of a shell command, which can be shown and pasted whatever s holds.
func quote(s string) string {
	switch {
	case plainWord.MatchString(s):
		return s
	case apiv1.Printable(s) == s:
		return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'"
	}
	// Octal, because shells disagree on where a hexadecimal escape ends.
	var word strings.Builder
	for _, b := range []byte(s) {
		if plainWord.Match([]byte{b}) {
			word.WriteByte(b)
		} else {
			fmt.Fprintf(&word, `\%03o`, b)
		}
	}
	return "$'" + word.String() + "'"
}

var patternByte = regexp.MustCompile(`[*?[\\]`)

// exactly returns the pattern that matches one class.
func exactly(class string) string { return patternByte.ReplaceAllString(class, `\$0`) }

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
