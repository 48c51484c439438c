package spreadid_test

import (
	"os"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/heatsink/heatsink/spreadid"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A clock counts milliseconds from noon on the default layout's first day.
type clock struct{ ms atomic.Int64 }

func at(ms int64) time.Time {
	return spreadid.DefaultLayout().Epoch.Add(12*time.Hour + time.Duration(ms)*time.Millisecond)
}

func (c *clock) now() time.Time { return at(c.ms.Load()) }

// tinyLayout has room for four IDs a tick, so that tests fill ticks.
func tinyLayout() spreadid.Layout {
	l := spreadid.DefaultLayout()
	l.CounterBits, l.SequenceBits, l.MetaBits = 1, 1, 11
	return l
}

func open(t testing.TB, source spreadid.Source, opts spreadid.Options) *spreadid.Generator {
	t.Helper()
	g, err := spreadid.New(t.Context(), source, opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { closeGenerator(t, g) })
	return g
}

func closeGenerator(t testing.TB, g *spreadid.Generator) {
	t.Helper()
	if err := g.Close(); err != nil {
		t.Error(err)
	}
}

// afterCrash returns a directory that holds what dir would after a crash now.
func afterCrash(t *testing.T, dir string) string {
	t.Helper()
	next := t.TempDir()
	if err := os.CopyFS(next, os.DirFS(dir)); err != nil {
		t.Fatal(err)
	}
	return next
}

// A ledger fails the test when an ID comes twice.
type ledger map[spreadid.ID]bool

func (l ledger) draw(t *testing.T, g *spreadid.Generator, n int) (last spreadid.ID) {
	t.Helper()
	for range n {
		id, err := g.Next(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		if l[id] {
			t.Fatalf("ID %d came twice", id)
		}
		l[id], last = true, id
	}
	return last
}
