package compattest

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// A build is a folder with the programs heatsink and app.
type build string

// builds returns the released build and the current one, which `make compat-release` has made.
func builds(t *testing.T) (released, current build) {
	t.Helper()
	dir := os.Getenv("HEATSINK_BUILDS")
	if dir == "" {
		t.Skip("the released build is missing; `make compat-release` makes it, and sets HEATSINK_BUILDS")
	}
	return build(filepath.Join(dir, "released")), build(filepath.Join(dir, "current"))
}

func (b build) path(program string) string { return filepath.Join(string(b), program) }

// run returns what a program of the build prints. It must succeed.
func (b build) run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), b.path(program), args...)
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s%s", b.path(program), args, err, out, &stderr)
	}
	return strings.TrimSpace(string(out))
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func TestMain(m *testing.M) {
	testenv.MostlyWaiting()
	m.Run()
}
