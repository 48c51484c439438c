package heat_test

import (
	"compress/gzip"
	"encoding/csv"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestRecallOnZipf(t *testing.T) {
	zipf := rand.NewZipf(rand.New(rand.NewPCG(3, 4)), 1.01, 1, 1_000_000)
	keys := make([]string, 200_000)
	for i := range keys {
		keys[i] = fmt.Sprint("key:", zipf.Uint64())
	}
	checkRecall(t, keys, 95)
}

func TestRecallOnTraces(t *testing.T) {
	for name, want := range map[string]int{"orm-busy": 98, "shop-web12": 95, "nasa-http": 98} {
		t.Run(name, func(t *testing.T) { checkRecall(t, readTrace(t, name), want) })
	}
}

// checkRecall plays keys within one window, at once and spread over it, and
// compares the top 100 with exact counts. A key tied for 100th is a hit.
func checkRecall(t *testing.T, keys []string, want int) {
	t.Helper()
	exact := map[string]int{}
	for _, key := range keys {
		exact[key]++
	}
	hundredth := slices.Sorted(maps.Values(exact))[len(exact)-100]

	for _, over := range []time.Duration{0, time.Second} {
		r := newRig(t, heat.Options{})
		for batch := range slices.Chunk(keys, 16) {
			b := r.Begin(r.now)
			for _, key := range batch {
				b.Record(read(key, 1))
			}
			b.End()
			r.now = r.now.Add(16 * over / time.Duration(len(keys)))
		}
		recall := 0
		for _, k := range r.Summary(r.now).Keys[:100] {
			if exact[k.Key] >= hundredth {
				recall++
			}
		}
		t.Logf("over %v: recall %d", over, recall)
		if recall < want {
			t.Errorf("over %v: want at least %d", over, want)
		}
	}
}

func readTrace(t *testing.T, name string) []string {
	t.Helper()
	file, err := os.Open(testenv.Corpus(t, "traces/"+name+".csv.gz"))
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		t.Fatal(err)
	}
	rows, err := csv.NewReader(text).ReadAll()
	if err != nil {
		t.Fatal(err)
	}
	column := slices.Index(rows[0], "key")
	var keys []string
	for _, row := range rows[1:] {
		keys = append(keys, row[column])
	}
	return keys
}
