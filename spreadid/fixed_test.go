package spreadid_test

import (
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
