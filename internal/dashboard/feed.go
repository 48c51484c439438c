package dashboard

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/web"
)

const (
	// An answer serves every browser for costFactor times as long as it took to get, within these bounds.
	shortestLife, longestLife = 700 * time.Millisecond, 2 * time.Second
	costFactor                = 20

	// viewPatience is how long a view waits for answers. One slow part must not make the whole node look frozen.
	viewPatience = time.Second
	feedTimeout  = 4 * time.Second
)

// A reading is one of the node's answers. A view shows the others even if one fails.
type reading[T any] struct {
	V   T
	Off bool   // the node does not run the feature
	Err string // why else there is no value
}

func readingOf[T any](value T, err error) reading[T] {
	r := reading[T]{V: value}
	switch {
	case err == nil:
	case web.Problem(err).GetStatus() == http.StatusNotFound:
		r.Off = true
	default:
		r.Err = err.Error()
	}
	return r
}

// A feed keeps the latest reading of one question.
type feed[T any] struct {
	mu                       sync.Mutex
	last                     reading[T]
	asked, answered, expires time.Time     // of last
	pending                  chan struct{} // closed when the question that is out has its answer
}

// read returns a reading that is new enough for the view or, if that takes too long, the last one.
func (f *feed[T]) read(v *view, fetch func(context.Context) (T, error)) reading[T] {
	f.mu.Lock()
	defer f.mu.Unlock()
	for done := false; !done && f.due(v); {
		own := f.pending == nil // Another's question may be from before the view.
		if own {
			f.pending = make(chan struct{})
			go f.ask(v.ctx, fetch)
		}
		answered := f.pending
		f.mu.Unlock()
		done = !v.await(answered) || own
		f.mu.Lock()
	}
	if f.answered.IsZero() {
		return reading[T]{Err: "there is no answer yet"}
	}
	v.age = max(v.age, time.Since(f.answered))
	return f.last
}

func (f *feed[T]) due(v *view) bool {
	return f.asked.Before(v.at) && (v.fresh || !v.at.Before(f.expires))
}

// ask ends within feedTimeout. Other browsers share the answer, so this one's leaving must not spoil it.
func (f *feed[T]) ask(ctx context.Context, fetch func(context.Context) (T, error)) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), feedTimeout)
	defer cancel()
	asked := time.Now()
	value, err := fetch(ctx)
	if err != nil && ctx.Err() != nil {
		err = errors.New("there was no answer in " + feedTimeout.String())
	}

	f.mu.Lock()
	defer f.mu.Unlock()
	f.last, f.asked, f.answered = readingOf(value, err), asked, time.Now()
	f.expires = f.answered.Add(min(max(costFactor*f.answered.Sub(asked), shortestLife), longestLife))
	close(f.pending)
	f.pending = nil
}

// await reports whether an answer came in time. Those that are asked for last still get a moment.
func (v *view) await(answered <-chan struct{}) bool {
	select {
	case <-answered:
		return true
	case <-time.After(max(v.patience-time.Since(v.at), v.patience/20)):
		return false
	}
}
