package testenv

import (
	"fmt"
	"os"
	"runtime"
	"sync"
)

// Main runs f with a [T] for a program that is not a test, such as a benchmark.
// It then cleans up, and exits with status 1 if f failed or skipped.
func Main(f func(t T)) {
	if !Scope(f) {
		os.Exit(1)
	}
}

// Scope runs f with a [T] of its own, stops whatever f started, and reports
// whether f ran to its end. Messages go to stderr.
func Scope(f func(t T)) bool {
	s := new(scope)
	s.run(func() { f(s) })
	for cleanup := s.popCleanup(); cleanup != nil; cleanup = s.popCleanup() {
		s.run(cleanup)
	}
	return !s.Failed()
}

type scope struct {
	mu       sync.Mutex
	failed   bool
	cleanups []func()
}

// run gives f a goroutine for Fatalf to end.
func (s *scope) run(f func()) {
	var wg sync.WaitGroup
	wg.Go(f)
	wg.Wait()
}

func (s *scope) popCleanup() func() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.cleanups) == 0 {
		return nil
	}
	last := s.cleanups[len(s.cleanups)-1]
	s.cleanups = s.cleanups[:len(s.cleanups)-1]
	return last
}

func (*scope) Helper() {}

func (*scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Fatalf(format string, args ...any) {
	s.Logf(format, args...)
	s.mu.Lock()
	s.failed = true
	s.mu.Unlock()
	runtime.Goexit()
}

// Skipf fails: a benchmark that measured nothing has not succeeded.
func (s *scope) Skipf(format string, args ...any) { s.Fatalf(format, args...) }

func (s *scope) Failed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.failed
}

func (s *scope) Cleanup(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cleanups = append(s.cleanups, f)
}

func (s *scope) TempDir() string {
	dir, err := os.MkdirTemp("", "heatsink-")
	must(s, err)
	s.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
