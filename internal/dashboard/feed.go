package dashboard

import (
	"context"
	"net/http"
	"sync"
	"time"

	"github.com/heatsink/heatsink/internal/web"
)

const (
	// An answer serves every browser for costFactor times as long as it took to get, within
	// these bounds. So the page stays cheap even when a survey of the queues is not.
	shortestLife, longestLife = 900 * time.Millisecond, 10 * time.Second
	costFactor                = 50

	feedTimeout = 4 * time.Second
)

// A reading is one of the node's answers. A view shows the others even if one fails.
type reading[T any] struct {
	V   T
	Off bool   // the node does not run the feature
	Err string // why else there is no value
}

// A feed keeps the latest reading of one question.
type feed[T any] struct {
	mu             sync.Mutex
	last           reading[T]
	asked, expires time.Time
}

func (f *feed[T]) read(v *view, fetch func(context.Context) (T, error)) reading[T] {
	f.mu.Lock()
	defer f.mu.Unlock()
	if v.at.Before(f.asked) || !v.fresh && v.at.Before(f.expires) {
		return f.last
	}
	// Other browsers share the answer, so this one's leaving must not spoil it.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(v.ctx), feedTimeout)
	defer cancel()
	f.asked = time.Now()
	value, err := fetch(ctx)
	f.expires = time.Now().Add(min(max(costFactor*time.Since(f.asked), shortestLife), longestLife))

	f.last = reading[T]{V: value}
	if err != nil && web.Problem(err).GetStatus() == http.StatusNotFound {
		f.last.Off = true
	} else if err != nil {
		f.last.Err = err.Error()
	}
	return f.last
}
