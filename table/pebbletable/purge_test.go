package pebbletable

import (
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table/internal/engine"
)

func TestPurgeDeletesOnlyWhatHasExpired(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	d := &db{dir: t.TempDir(), stores: map[string]*store{}}
	families := []engine.Family{{Name: "a"}, {Name: "b", TTL: time.Hour}}
	check(d.Create(t.Context(), "t", "none", nil, engine.Schema{Home: "a", Prefixed: true, Families: families}))
	s, err := d.store("t")
	check(err)
	defer s.close()
	write := func(key, column string, age time.Duration) {
		cells := s.format.appendCells(nil, []engine.Cell{{Column: column}}, time.Now().Add(-age).UnixMilli())
		check(s.pebble.Merge([]byte(key), cells, nil))
	}
	write("gone", "b:old", 2*time.Hour)
	write("mixed", "b:old", 2*time.Hour)
	write("mixed", "b:new", time.Minute)
	write("mixed", "lasting", 2*time.Hour)
	check(s.purgeSome())

	it, err := s.pebble.NewIter(nil)
	check(err)
	defer it.Close()
	var stored []string
	for ok := it.First(); ok; ok = it.Next() {
		cells, err := s.get(it.Key())
		check(err)
		stored = append(stored, string(it.Key()))
		for _, c := range cells {
			stored = append(stored, c.Column)
		}
	}
	if want := []string{"mixed", "b:new", "lasting"}; !slices.Equal(stored, want) {
		t.Errorf("it stores %q, want %q", stored, want)
	}
}
