package autopilot

import (
	"compress/gzip"
	"encoding/csv"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/test/testenv"
)

var update = flag.Bool("update", false, "rewrite the transcripts of the recorded scenarios")

// The samples are a node's own, from `make gameday GAMEDAY='-record FOLDER'`.
func TestRecordedScenarios(t *testing.T) {
	for name, command := range map[string]string{
		"viral-key":    "",
		"tenant-flood": "heatsink tenant cap acme --rate",
		"write-heavy":  "heatsink jobs rule limit --class ImportJob --tenant acme --rate",
		"bad-query":    "heatsink jobs rule limit --class ReportJob --tenant acme --concurrency 1",
		"even-rise":    "",
		"no-culprit":   "",
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join("testdata", "scenarios", name)
			text, err := os.ReadFile(path + ".jsonl")
			check(t, err)
			d := newDesk(defaults())
			var start time.Time
			for line := range strings.Lines(string(text)) {
				var s Sample
				check(t, json.Unmarshal([]byte(line), &s))
				if start.IsZero() {
					start = s.At
				}
				d.step(s)
			}
			got := d.transcript(start)
			if len(d.applied) != min(len(command), 1) || !strings.HasPrefix(d.applied["v1"].Command, command) {
				t.Fatalf("want the action %q:\n%s", command, got)
			}
			if *update {
				check(t, os.WriteFile(path+".txt", []byte(got), 0o600))
			}
			want, err := os.ReadFile(path + ".txt")
			check(t, err)
			if got != string(want) {
				t.Errorf("got\n%s\nwant\n%s", got, want)
			}
		})
	}
}

// Each tenant has all its keys on one of four shards, which makes it look as large as it can.
func TestRealTracesCauseNoAction(t *testing.T) {
	for _, name := range []string{"orm-busy", "shop-web12", "nasa-http"} {
		tenants := traceTenants(t, testenv.Corpus(t, "traces/"+name+".csv.gz"))
		for _, rate := range []int{1000, 3000, 20_000} {
			t.Run(fmt.Sprint(name, " at ", rate), func(t *testing.T) {
				d, next := newDesk(defaults()), 0
				play := func(seconds, rate int) {
					for range seconds {
						counts := map[string]float64{}
						for range rate {
							counts[tenants[next%len(tenants)]]++
							next++
						}
						d.step(trafficSample(d.now.Add(time.Second), counts))
					}
				}
				play(max(60, len(tenants)/rate), rate)
				play(20, 5*rate) // and an even rise
				if len(d.applied) > 0 {
					t.Error(d.transcript(time.Time{}))
				}

				// The check can fail: a flood in the same traffic is capped.
				for range sustained + 1 {
					counts := map[string]float64{"flood": float64(20 * rate)}
					for _, tenant := range tenants[:min(rate, len(tenants))] {
						counts[tenant]++
					}
					d.step(trafficSample(d.now.Add(time.Second), counts))
				}
				if len(d.applied) != 1 || d.applied["v1"].Cap.Tenant != "flood" {
					t.Errorf("a flood was not capped:\n%s", d.transcript(time.Time{}))
				}
			})
		}
	}
}

func trafficSample(at time.Time, counts map[string]float64) Sample {
	s := Sample{At: at, Shards: []Shard{{Name: "a"}, {Name: "b"}, {Name: "c"}, {Name: "d"}}}
	home := func(tenant string) *Shard { return &s.Shards[shard.Slot([]byte(tenant))%len(s.Shards)] }
	for tenant, n := range counts {
		home(tenant).Requests += n
		home(tenant).Bytes += n
	}
	for tenant, n := range counts {
		s.Tenants = append(s.Tenants, Tenant{
			Name: tenant, Requests: n, Shard: home(tenant).Name, Share: n / home(tenant).Requests,
		})
	}
	return s
}

// traceTenants returns each request's tenant: its client, or else its key's type, or else its key.
func traceTenants(t *testing.T, path string) (tenants []string) {
	file, err := os.Open(path)
	check(t, err)
	defer file.Close()
	text, err := gzip.NewReader(file)
	check(t, err)
	rows, err := csv.NewReader(text).ReadAll()
	check(t, err)
	column := max(slices.Index(rows[0], "client"), 0)
	for _, row := range rows[1:] {
		tenant, _, _ := strings.Cut(row[column], ":")
		tenants = append(tenants, tenant)
	}
	return tenants
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
