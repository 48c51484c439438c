package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"time"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/internal/clock"
	"github.com/heatsink/heatsink/internal/human"
)

const (
	barCells = 24
	// A terminal's bar is redrawn often. A log gets a plain line now and then.
	redrawEvery = 100 * time.Millisecond
	logEvery    = 5 * time.Second
)

// A step is how far a long job has come.
type step struct {
	name   string
	done   float64 // from 0 to 1, or negative if the total is not known
	detail string
}

func (s step) line(bar bool) string {
	if s.done < 0 {
		return fmt.Sprintf("%-8s %s", s.name, s.detail)
	}
	done, drawn := min(s.done, 1), ""
	if bar {
		full := int(done * barCells)
		drawn = "[" + strings.Repeat("#", full) + strings.Repeat("-", barCells-full) + "] "
	}
	return fmt.Sprintf("%-8s %s%3.0f%%  %s", s.name, drawn, 100*done, s.detail)
}

// showProgress reports current to w until stop is called, which also clears the
// bar. A job that is quick shows nothing.
func showProgress(w io.Writer, terminal bool, current func() step) (stop func()) {
	const clearLine = "\r\x1b[K"
	every, before, after := logEvery, "", "\n"
	if terminal {
		every, before, after = redrawEvery, clearLine, ""
	}
	return async.Beside(context.Background(), func(ctx context.Context) {
		last := ""
		for ; clock.Sleep(ctx, every) == nil; last = before {
			_, _ = io.WriteString(w, before+current().line(terminal)+after)
		}
		_, _ = io.WriteString(w, last)
	})
}

// track is showProgress for work that reports how far it has come.
func track[T any](con *console, first T, describe func(T) step) (report func(T), stop func()) {
	var latest atomic.Pointer[T]
	latest.Store(&first)
	stop = showProgress(con.err, isTerminal(con.err), func() step { return describe(*latest.Load()) })
	return func(next T) { latest.Store(&next) }, stop
}

// patiently shows for how long a request has been at work, until stop is called.
func patiently(con *console, doing, what string) (stop func()) {
	_, stop = track(con, time.Now(), func(start time.Time) step {
		return step{doing, -1, what + ", " + human.Duration(time.Since(start)) + " so far"}
	})
	return stop
}
