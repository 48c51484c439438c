package dfs

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestSweepRemovesOnlyWhatWasClaimedAndLeft(t *testing.T) {
	t.Setenv("TMPDIR", t.TempDir())
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	for _, mode := range []os.FileMode{0o700, 0o300} { // only root can list the second
		parent := t.TempDir()
		check(os.Chmod(parent, mode))
		for _, name := range []string{"left", "live", "foreign"} {
			check(os.Mkdir(filepath.Join(parent, name), 0o700))
		}
		left, leftErr := local{}.Claim(filepath.Join(parent, "left"))
		live, liveErr := local{}.Claim(filepath.Join(parent, "live"))
		check(errors.Join(leftErr, liveErr))
		check(left.Close())

		var removed []string
		local{}.Sweep(parent, func(name string) error {
			removed = append(removed, name)
			return nil
		})
		check(errors.Join(live.Close(), os.Chmod(parent, 0o700)))
		if !slices.Equal(removed, []string{"left"}) {
			t.Errorf("with mode %o, it removed %q", mode, removed)
		}
	}
}
