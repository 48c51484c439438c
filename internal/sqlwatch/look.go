package sqlwatch

import (
	"cmp"
	"context"
	"time"
)

// A Glimpse is what was seen of one server in a short time.
type Glimpse struct {
	// Second has the mean load of the whole time, and the last good sample.
	Second
	// Took is how long the server was watched, or zero if it never answered.
	Took time.Duration
	// Failure is the last reason for which a sample failed.
	Failure string
}

// Look watches a server for a time from its first answer, or until ctx ends, and closes it.
func Look(ctx context.Context, server *Server, d time.Duration) (g Glimpse) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	deadline := time.AfterFunc(2*connectTimeout, stop)
	defer deadline.Stop()

	// Samples come less often while the server is crowded, so each counts for as long as it stands.
	var start time.Time
	sum, weights := tally{}, 0.0
	NewWatcher(server).Run(ctx, func(sample Sample) {
		switch {
		case sample.Error != "" && start.IsZero():
			stop()
			fallthrough
		case sample.Error != "":
			g.Failure = sample.Error
			return
		case start.IsZero():
			start = time.Now()
			deadline.Reset(d)
		}
		weight := Pause(sample).Seconds()
		sum = sum.addAll(LoadOf(sample), weight).bounded()
		weights += weight
		g.Hosts = []Sample{sample}
	})
	if start.IsZero() {
		return Glimpse{Failure: cmp.Or(g.Failure, "the server does not answer")}
	}
	mean := tally{}.addAll(Fold(sum.rows(), MaxRows), 1/weights)
	g.Rows, g.At, g.Took = mean.rows(), time.Now(), time.Since(start)
	return g
}

// bounded folds the lightest rows, once there are far more than will be shown.
func (t tally) bounded() tally {
	if len(t) <= 50*MaxRows {
		return t
	}
	return tally{}.addAll(Fold(t.rows(), 25*MaxRows), 1)
}
