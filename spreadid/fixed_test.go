package spreadid_test

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/heatsink/heatsink/spreadid"
)

func TestFixedAdmitsOneGeneratorAtATime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir, opts := t.TempDir(), bubbleOptions(spreadid.DefaultLayout())
		first := open(t, spreadid.Fixed(3, dir), opts)
		open(t, spreadid.Fixed(4, dir), opts)

		_, err := spreadid.New(t.Context(), spreadid.Fixed(3, dir), opts)
		wantError(t, err, "machine ID 3 is in use")

		time.AfterFunc(time.Second, func() { closeGenerator(t, first) })
		open(t, spreadid.Fixed(3, dir), opts)
	})
}

func TestFixedGivesBackUnusedTime(t *testing.T) {
	var c clock
	dir := t.TempDir()
	for ; c.ms.Load() < 3; c.ms.Add(1) {
		g := open(t, spreadid.Fixed(3, dir), spreadid.Options{Now: c.now})
		if got := spreadid.DefaultLayout().Decode(ledger{}.draw(t, g, 1)); !got.Time.Equal(c.now()) || got.Machine != 3 {
			t.Errorf("got %+v, want machine 3 at %s", got, c.now())
		}
		closeGenerator(t, g)
	}
}

func TestAccountsThatShareAMachineIDGetNoRepeats(t *testing.T) {
	var c clock
	host, seen := t.TempDir(), ledger{}
	dirs, opts := []string{t.TempDir(), t.TempDir()}, spreadid.Options{Layout: tinyLayout(), Now: c.now}
	for i := range 6 {
		c.ms.Store(int64(-i))
		source := spreadid.Shared(3, dirs[i%2], host)
		if i == 0 {
			source = spreadid.Fixed(3, dirs[0]) // its mark is taken over
		} else if i == 1 {
			continue
		}
		g := open(t, source, opts)
		seen.draw(t, g, 20)
		closeGenerator(t, g)
	}
	files, _ := filepath.Glob(filepath.Join(host, "*"))
	for _, path := range files {
		if info, err := os.Stat(path); err != nil || info.Mode() != 0o666 {
			t.Errorf("%s cannot be written by all: %v, %v", path, info, err)
		}
	}
	if len(files) != 2 {
		t.Errorf("the host's directory has %q, want a mark and a lock", files)
	}
}

func TestASharedMarkIsNeverALink(t *testing.T) {
	host, other := t.TempDir(), filepath.Join(t.TempDir(), "other")
	if err := errors.Join(os.WriteFile(other, nil, 0o600), os.Symlink(other, host+"/heatsink-machine-3")); err != nil {
		t.Fatal(err)
	}
	_, err := spreadid.New(t.Context(), spreadid.Shared(3, t.TempDir(), host), spreadid.Options{})
	wantError(t, err, "is not a plain file")
}

func TestFixedReadsItsMark(t *testing.T) {
	var c clock
	start := func(machine int, mark string) (*spreadid.Generator, error) {
		dir := t.TempDir()
		if err := os.WriteFile(filepath.Join(dir, "machine-3"), []byte(mark), 0o600); err != nil {
			t.Fatal(err)
		}
		return spreadid.New(t.Context(), spreadid.Fixed(machine, dir), spreadid.Options{Now: c.now})
	}

	g, err := start(3, "spreadid 1 00000001767225600000\n")
	if err != nil {
		t.Fatal(err)
	}
	defer closeGenerator(t, g)
	if got := spreadid.DefaultLayout().Decode(ledger{}.draw(t, g, 1)).Time; got.Format(time.RFC3339Nano) != "2026-01-01T00:00:00Z" {
		t.Errorf("the first ID carries %s, want the mark's time", got)
	}

	for _, mark := range []string{"spreadid 1 0000000176", "spreadid 2 00000001767225600000\n", "\x00\x00"} {
		_, err = start(3, mark)
		wantError(t, err, "machine-3 is damaged")
	}
	for _, machine := range []int{-1, 1024} {
		_, err = start(machine, "")
		wantError(t, err, "want 0 to 1023")
	}
}
