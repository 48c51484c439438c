// Package testenv starts real servers on loopback for tests and benchmarks, and
// stops them again.
//
// A server whose program is not installed skips the test by name, or fails it
// when HEATSINK_REQUIRE_SERVERS=1. The package imports no database driver, so
// that using it costs a test binary next to nothing.
package testenv

import (
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Patience bounds every wait for something that must happen. It is long
// because only a broken test ever reaches it, however busy the machine is.
const Patience = 60 * time.Second

// T is the part of [testing.TB] that this package needs. [Main] provides one to
// programs that are not tests.
type T interface {
	Helper()
	Logf(format string, args ...any)
	Fatalf(format string, args ...any)
	Skipf(format string, args ...any)
	Failed() bool
	Cleanup(f func())
	TempDir() string
}

// Missing skips the test for want of what, or fails it when
// HEATSINK_REQUIRE_SERVERS=1.
func Missing(t T, what string) {
	t.Helper()
	if os.Getenv("HEATSINK_REQUIRE_SERVERS") == "1" {
		t.Fatalf("%s is not installed, and HEATSINK_REQUIRE_SERVERS=1", what)
	}
	t.Skipf("%s is not installed; `make test` installs it", what)
}

// Binary finds a program: the one named by its variable (HEATSINK_REDIS_SERVER
// for redis-server), else on PATH, else in dirs, which may be glob patterns,
// else in /usr/sbin. If there is none it calls [Missing].
func Binary(t T, name string, dirs ...string) string {
	t.Helper()
	variable := "HEATSINK_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
	if named := os.Getenv(variable); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			t.Fatalf("%s: %v", variable, err)
		}
		return path
	}
	if path, err := exec.LookPath(name); err == nil {
		return path
	}
	for _, dir := range append(slices.Clip(dirs), "/usr/sbin") {
		if paths, _ := filepath.Glob(filepath.Join(dir, name)); len(paths) > 0 {
			return paths[len(paths)-1]
		}
	}
	Missing(t, name)
	return ""
}

// MostlyWaiting lets more parallel tests run at once than there are CPUs, unless
// -parallel says otherwise. Call it from TestMain.
func MostlyWaiting() {
	_ = flag.Set("test.parallel", "6") // every test binary has the flag
}

// Corpus returns the path of a file of outside test data under
// HEATSINK_CORPUS, and skips the test if that is not set.
func Corpus(t T, name string) string {
	t.Helper()
	dir := os.Getenv("HEATSINK_CORPUS")
	if dir == "" {
		t.Skipf("HEATSINK_CORPUS is not set, so %s is not available", name)
	}
	return filepath.Join(dir, name)
}

// Eventually calls check until it returns nil, and fails the test with the last
// error after [Patience].
func Eventually(t T, what string, check func() error) {
	t.Helper()
	if err := poll(Patience, nil, check); err != nil {
		t.Fatalf("waiting for %s: %v", what, err)
	}
}

// poll returns nil as soon as check does, and otherwise check's last error once
// limit has passed or giveUp is closed.
func poll(limit time.Duration, giveUp <-chan struct{}, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil || time.Now().After(deadline) {
			return err
		}
		select {
		case <-giveUp:
			return err
		case <-time.After(pause):
		}
	}
}

func must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}
