// Package human words figures and records for people, alike in the terminal and on the dashboard.
// What it returns may hold users' text, which the caller must escape.
package human

import (
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
)

// Count prints a number in at most five characters: 950, 9950, 12.3k, 123k, 1.2M.
func Count(n float64) string {
	if n < 9999.5 {
		return fmt.Sprintf("%.0f", n)
	}
	unit := 0
	for n /= 1000; n >= 999.5 && unit < 3; n /= 1000 {
		unit++
	}
	if n >= 99.95 {
		return fmt.Sprintf("%.0f%c", n, "kMGT"[unit])
	}
	return fmt.Sprintf("%.1f%c", n, "kMGT"[unit])
}

// Plural writes "1 row" or "1,200 rows".
func Plural(n int64, noun string) string {
	return humanize.Comma(n) + " " + english.PluralWord(int(min(n, 2)), noun, "")
}

// Percent rounds down, so that 100% means all. 0% means none.
func Percent(part, whole float64) string {
	if whole <= 0 {
		return "0%"
	}
	if part > 0 && 100*part < whole {
		return "<1%"
	}
	return fmt.Sprintf("%.0f%%", math.Floor(100*part/whole))
}

// Roughly gives about three digits.
func Roughly(n float64) string {
	scale := 100.0
	if math.Abs(n) >= 10 {
		scale = 1
	}
	return strconv.FormatFloat(math.Round(n*scale)/scale, 'f', -1, 64)
}

// Duration prints at most two units, as in 45s, 9m59s and 2h5m.
func Duration(d time.Duration) string {
	d = max(d, 0).Round(time.Second)
	if d < time.Hour {
		return d.String()
	}
	return strings.TrimSuffix(d.Round(time.Minute).String(), "0s")
}

// Bar draws all of a shard's requests, solid for those that reach it, on a scale up to most.
func Bar(reaching, all, most float64) string {
	const width = 40
	if most <= 0 {
		return ""
	}
	cells := func(n float64) int { return int(math.Ceil(width * min(max(n/most, 0), 1))) }
	return strings.Repeat("█", cells(reaching)) + strings.Repeat("░", max(cells(all)-cells(reaching), 0))
}

// Cost prints an estimated share of a shard's time.
func Cost(share float64) string {
	switch {
	case share <= 0:
		return "-"
	case share < 0.001:
		return "<0.1%"
	case share < 0.0995:
		return fmt.Sprintf("~%.1f%%", 100*share)
	}
	return fmt.Sprintf("~%.0f%%", 100*share)
}

// Rate words a rate a second as people say it: 500/s, 1.5/s, 30/m, 0.82/s or 10/h. It is exact if
// one of those forms can be, and otherwise has about three digits.
func Rate(perSecond float64) string {
	perMinute, perHour := 60*perSecond, 3600*perSecond
	switch {
	case perSecond == 0 || perSecond >= 1 && whole(100*perSecond):
		return strconv.FormatFloat(math.Round(100*perSecond)/100, 'f', -1, 64) + "/s"
	case whole(perMinute):
		return strconv.FormatFloat(math.Round(perMinute), 'f', -1, 64) + "/m"
	case perSecond >= 0.1 && whole(100*perSecond):
		return Roughly(perSecond) + "/s"
	case whole(perHour):
		return strconv.FormatFloat(math.Round(perHour), 'f', -1, 64) + "/h"
	case perSecond >= 1:
		return Roughly(perSecond) + "/s"
	case perMinute >= 1:
		return Roughly(perMinute) + "/m"
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(perHour, 'g', 3, 64), 64)
	return strconv.FormatFloat(rounded, 'f', -1, 64) + "/h"
}

func whole(n float64) bool { return math.Abs(n-math.Round(n)) < 1e-12*n }

// Seconds is [Duration], with tenths below ten seconds.
func Seconds(seconds float64) string {
	if seconds < 10 {
		return fmt.Sprintf("%.1fs", seconds)
	}
	return Duration(time.Duration(seconds * float64(time.Second)))
}
