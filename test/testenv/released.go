package testenv

import (
	"os"
	"path/filepath"
)

// Released returns the released heatsink program, or skips the test if it has not been built.
func Released(t T) string {
	t.Helper()
	builds := os.Getenv("HEATSINK_BUILDS")
	if builds == "" {
		t.Skipf("make compat-release builds the released program for this")
	}
	return filepath.Join(builds, "released", "heatsink")
}
