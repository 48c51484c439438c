package feature

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/internal/config"
)

// A Reloader checks a new configuration, and returns what applies it.
type Reloader func(next *config.Config) (apply func(), err error)

// Life is what a node does from its start to its end. Features add to it while they are built, on one goroutine.
type Life struct {
	loops     []func(context.Context) error
	reloaders []Reloader
	drains    []func(context.Context)
	closers   []func()
}

// Go adds work that runs until ctx ends, which is after the drain.
func (l *Life) Go(loop func(ctx context.Context)) {
	l.loops = append(l.loops, func(ctx context.Context) error {
		loop(ctx)
		return nil
	})
}

// Serve adds work that a drain ends. Its error stops the node.
func (l *Life) Serve(serve func() error) {
	l.loops = append(l.loops, func(context.Context) error { return serve() })
}

// OnReload adds a step to [Life.Reload].
func (l *Life) OnReload(r Reloader) { l.reloaders = append(l.reloaders, r) }

// OnDrain adds what finishes work in flight, until ctx ends. HTTP is still served meanwhile.
func (l *Life) OnDrain(drain func(ctx context.Context)) { l.drains = append(l.drains, drain) }

// OnClose adds what frees something, whether or not the node ran.
func (l *Life) OnClose(free func()) { l.closers = append(l.closers, free) }

// Start runs all the work in a group.
func (l *Life) Start(ctx context.Context, group *errgroup.Group) {
	for _, loop := range l.loops {
		group.Go(func() error { return loop(ctx) })
	}
}

// Reload applies a configuration if every step accepts it, and otherwise changes nothing.
func (l *Life) Reload(next *config.Config) error {
	applies := make([]func(), len(l.reloaders))
	for i, check := range l.reloaders {
		apply, err := check(next)
		if err != nil {
			return err
		}
		applies[i] = apply
	}
	for _, apply := range applies {
		apply()
	}
	return nil
}

// Drain runs the drains side by side, and waits for them.
func (l *Life) Drain(ctx context.Context) {
	var drains sync.WaitGroup
	for _, drain := range l.drains {
		drains.Go(func() { drain(ctx) })
	}
	drains.Wait()
}

// Close frees everything, the latest first.
func (l *Life) Close() {
	for _, free := range slices.Backward(l.closers) {
		free()
	}
}
