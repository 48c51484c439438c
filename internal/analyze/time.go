package analyze

import (
	"math"
	"strconv"
	"strings"
	"time"
)

const accessLogTime = "02/Jan/2006:15:04:05 -0700"

// A timeParser reads the forms of time whose meaning is certain, which 01/02/2026 is not.
type timeParser struct {
	layout string // the last that fitted, and the first to try
	begun  bool   // some row has had a time
	last   int64  // the latest row's
}

// parse returns nanoseconds since 1970 or, for a small number, since the log began.
func (p *timeParser) parse(text string) (int64, bool) {
	if p.layout != "" {
		if t, err := time.Parse(p.layout, text); err == nil {
			return t.UnixNano(), true
		}
	}
	if at, ok := parseNumber(text); ok {
		return at, true
	}
	layouts := []string{time.DateOnly, accessLogTime, time.RFC1123, time.RFC1123Z}
	for _, date := range []string{"2006-01-02T", "2006-01-02 ", "2006/01/02 ", "2.1.2006 ", "2 Jan 2006 "} {
		for _, end := range []string{":05Z07:00", ":05", ":05Z0700", ":05Z07", ":05 -0700", ":05 UTC", ""} {
			layouts = append(layouts, date+"15:04"+end)
		}
	}
	for _, layout := range layouts {
		if t, err := time.Parse(layout, text); err == nil {
			p.layout = layout
			return t.UnixNano(), true
		}
	}
	return 0, false
}

// parseNumber tells seconds from milli-, micro- and nanoseconds by their size.
func parseNumber(text string) (int64, bool) {
	n, err := strconv.ParseFloat(strings.Replace(text, ",", ".", 1), 64)
	if err != nil || !(n >= 0) {
		return 0, false
	}
	for unit := 1e9; unit >= 1; unit /= 1000 {
		if n*unit < math.MaxInt64 {
			return int64(n * unit), true
		}
	}
	return 0, false
}

// mayBeDays reports whether times read as seconds could as well be a spreadsheet's
// day numbers, from 2010 to 2050.
func (t *Trace) mayBeDays() bool {
	const first, last = 40179 * time.Second, 54789 * time.Second
	if !t.timed {
		return false
	}
	start := time.Duration(t.requests[0].at)
	return start >= first && start+t.span() <= last
}

func isTimeOfDay(text string) bool {
	colon := strings.IndexByte(text, ':')
	return colon == 1 || colon == 2
}

// timeText writes a time as precisely as the length of the log calls for.
func (t *Trace) timeText(at int64) string {
	const tenYears = 10 * 365 * 24 * time.Hour
	layout, precision := "2006-01-02 15:04:05", time.Second
	if t.span() < time.Minute {
		layout, precision = layout+".000", time.Millisecond
	}
	if since := time.Duration(at); since.Abs() < tenYears {
		return since.Round(precision).String()
	}
	return time.Unix(0, at).UTC().Format(layout)
}
