package analyze

import (
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/table"
	"github.com/heatsink/heatsink/test/testenv"
)

const logLength = 6400

// A workload gives the ith line of a log.
type workload func(i int, r *rand.Rand) string

func (w workload) log(header string) string {
	var b strings.Builder
	random := rand.New(rand.NewPCG(7, 7))
	b.WriteString(header + "\n")
	for i := range logLength {
		b.WriteString(w(i, random) + "\n")
	}
	return b.String()
}

// mix takes share of its lines from a and the rest from b.
func mix(share float64, a, b workload) workload {
	return func(i int, r *rand.Rand) string {
		if r.Float64() < share {
			return a(i, r)
		}
		return b(i, r)
	}
}

// keys fills each %d of format with a random number below the matching limit.
func keys(format string, limits ...int) workload {
	return func(_ int, r *rand.Rand) string {
		var numbers []any
		for _, limit := range limits {
			numbers = append(numbers, r.IntN(limit))
		}
		return fmt.Sprintf(format, numbers...)
	}
}

func oneOf(format string, words ...string) workload {
	return func(_ int, r *rand.Rand) string { return fmt.Sprintf(format, words[r.IntN(len(words))], r.IntN(1000)) }
}

func counting(format string) workload {
	return func(i int, _ *rand.Rand) string { return fmt.Sprintf(format, i) }
}

func during(from, to int, incident, usual workload) workload {
	return func(i int, r *rand.Rand) string {
		if from <= i && i < to {
			return incident(i, r)
		}
		return usual(i, r)
	}
}

func mustRead(t *testing.T, log string, opts Options) *Trace {
	t.Helper()
	trace, err := Read(t.Context(), strings.NewReader(log), opts)
	if err != nil {
		t.Fatal(err)
	}
	return trace
}

func findings(r Report) string {
	var all []string
	for _, f := range r.Findings {
		all = append(all, strings.TrimSpace(f.Kind+" "+f.Subject))
	}
	return strings.Join(all, ", ")
}

func TestDiagnoses(t *testing.T) {
	items, tenants := keys("item:%d", 3000), keys("t:%d:order:%d", 200, 500)
	start := time.Date(2026, 3, 1, 9, 50, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		lines  workload
		header string
		opts   Options
		want   string
	}{
		"random keys":         {lines: items},
		"new random keys":     {lines: keys("%x-%x", math.MaxInt32, 1<<16)},
		"equal tenants":       {lines: keys("t:%d:order:%d", 4, 500)},
		"kinds of record":     {lines: mix(0.7, keys("user:%d", 1000), oneOf("%s:%d", "cart", "session", "page"))},
		"a site's folders":    {lines: mix(0.7, keys("/img/%d", 1000), oneOf("/%s/%d", "a", "b", "c", "d", "e", "f"))},
		"versions of an API":  {lines: mix(0.8, keys("api:v2:%d", 1000), oneOf("api:%s:%d", "v1", "v3"))},
		"salted sequence":     {opts: Options{EscapedKeys: true}, lines: func(i int, _ *rand.Rand) string { return fmt.Sprintf(`\x%02x%06d`, i%16, i) }},
		"a short batch job":   {lines: during(3000, 3500, counting("item:%d"), items)},
		"one key":             {lines: mix(0.1, keys("item:7"), items), want: "hot_key item:7"},
		"one key for a while": {lines: during(3200, 3520, mix(0.6, keys("item:7"), items), items), want: "hot_key item:7"},
		"only one key":        {lines: keys("item:7"), want: "hot_key item:7"},
		"a tenant's one key":  {lines: mix(0.5, keys("t:9:config"), tenants), want: "hot_key t:9:config"},

		"tenant in the key":  {lines: mix(0.2, keys("t:acme:order:%d", 500), tenants), want: "hot_tenant t:acme:"},
		"tenant in a path":   {lines: mix(0.4, keys("/shops/acme/%d", 500), keys("/shops/s%d/%d", 50, 50)), want: "hot_tenant /shops/acme/"},
		"tenant with dashes": {lines: mix(0.4, keys("user-17-%d", 500), keys("user-%d-%d", 50, 50)), want: "hot_tenant user-17-"},
		"tenant for a while": {lines: during(3200, 3520, mix(0.9, keys("t:9:x:%d", 500), tenants), tenants), want: "hot_tenant t:9:"},
		"tenant by name": {
			lines: mix(0.5, keys("acme:%d", 500), oneOf("%s:%d", "b", "c", "d", "e", "f")), want: "hot_tenant acme:",
		},
		"tenant column": {
			header: "Tenant ID,key", lines: mix(0.8, keys("big,k%d", 900), keys("small,k%d", 900)), want: "hot_tenant big",
		},
		"named tenant column": {
			header: "who,key", opts: Options{Tenant: "who"},
			lines: mix(0.5, keys("big,k%d", 900), keys("w%d,k%d", 30, 900)), want: "hot_tenant big",
		},
		"tenant pattern": {
			opts: Options{TenantKey: "*@<tenant>"}, lines: mix(0.5, keys("%d@big", 900), keys("%d@d%d", 900, 30)), want: "hot_tenant big",
		},
		"one client": {
			header: "client,key", lines: mix(0.5, keys("bot,k%d", 900), keys("c%d,k%d", 30, 900)), want: "hot_tenant bot",
		},

		"padded sequence":   {lines: counting("order:%08d"), want: "sequential_keys"},
		"unpadded sequence": {lines: counting("%d"), want: "sequential_keys"},
		"reversed time":     {lines: func(i int, _ *rand.Rand) string { return fmt.Sprint(math.MaxInt64 - int64(i)) }, want: "sequential_keys"},
		"clocks that differ": {
			lines: func(i int, r *rand.Rand) string {
				return start.Add(time.Duration(i+r.IntN(30)) * time.Second).Format(time.RFC3339)
			}, want: "sequential_keys",
		},
		"two series":           {lines: mix(0.5, counting("cpu:%06d"), counting("mem:%06d")), want: "sequential_keys"},
		"inserts among reads":  {lines: mix(0.4, counting("order:%06d"), items), want: "sequential_keys"},
		"inserts late in life": {lines: during(4000, logLength, counting("order:%06d"), items), want: "sequential_keys"},
		"exported by key": {
			header: "key,time", lines: func(i int, r *rand.Rand) string { return fmt.Sprintf("%06d,%d", i, r.IntN(1e6)) },
		},
		"shuffled sequence": {
			header: "key,ts", want: "sequential_keys",
			lines: func(_ int, r *rand.Rand) string { return fmt.Sprintf("%06[1]d,%[1]d", r.IntN(1e6)) },
		},

		"a key and a tenant": {
			lines: mix(0.3, keys("config"), mix(0.5, keys("t:9:x:%d", 500), tenants)), want: "hot_key config, hot_tenant t:9:",
		},
		"the greater trouble first": {lines: mix(0.12, keys("config"), counting("order:%06d")), want: "sequential_keys, hot_key config"},
	} {
		t.Run(name, func(t *testing.T) {
			if c.header == "" {
				c.header = "key"
			}
			report := mustRead(t, c.lines.log(c.header), c.opts).Diagnose(16)
			if got := findings(report); got != c.want || got == "" && report.Verdict != Even {
				t.Errorf("verdict %s with findings %q, want %q", report.Verdict, got, c.want)
			}
			for _, f := range report.Findings {
				if f.SkewAfter >= f.SkewNow || strings.Contains(name, "for a while") && f.During != "in lines 3202 to 3521" {
					t.Errorf("%+v", f)
				}
			}
		})
	}
}

func TestAKeyOrTenantIsJudgedByWhatItDoesToItsRegion(t *testing.T) {
	items := keys("item:%d", 3000)
	for _, c := range []struct {
		lines   workload
		regions int
		want    string
	}{
		{mix(0.06, keys("item:7"), items), 256, "hot_key item:7"},
		{mix(0.06, keys("item:7"), items), 32, "hot_key item:7"},
		{mix(0.06, keys("item:7"), items), 16, ""},
		{mix(0.01, keys("item:7"), items), 256, "hot_key item:7"},
		{mix(0.01, keys("item:7"), items), 64, ""},
		{during(3200, 3520, mix(0.2, keys("item:7"), items), items), 64, "hot_key item:7"},
		{mix(0.06, keys("t:9:x:%d", 500), keys("t:%d:x:%d", 900, 500)), 256, "hot_tenant t:9:"},
		{keys("t:%d:x:%d", 100, 500), 256, ""},
		{keys("item:%d", 500), 256, ""},
		{items, 256, ""},
	} {
		if got := findings(mustRead(t, c.lines.log("key"), Options{}).Diagnose(c.regions)); got != c.want {
			t.Errorf("over %d regions: %q, want %q", c.regions, got, c.want)
		}
	}
	// In a short log, chance alone gives some key several times a region's part.
	short := strings.Join(strings.Split(keys("item:%d", 400).log("key"), "\n")[:500], "\n")
	if got := findings(mustRead(t, short, Options{}).Diagnose(256)); got != "" {
		t.Errorf("a short, even log: %q", got)
	}
}

func TestPredictedBalanceIsTheSaltsOwn(t *testing.T) {
	const regions = 10
	lines := counting("order:%08d")
	f := mustRead(t, lines.log("key"), Options{}).Diagnose(regions).Findings[0]

	buckets := make([]int, regions)
	for i := range logLength {
		bucket, err := table.Hash(regions).Bucket([]byte(lines(i, nil)))
		if err != nil {
			t.Fatal(err)
		}
		buckets[bucket]++
	}
	if want := float64(slices.Max(buckets)) * regions / logLength; f.SkewNow != regions || f.SkewAfter != want {
		t.Errorf("skew %v, then %v; want %v, then %v", f.SkewNow, f.SkewAfter, regions, want)
	}
}

func TestRemedyFollowsTheOperation(t *testing.T) {
	for op, want := range map[string]string{"GET": "reads, so cache it", "incr": "writes, so combine", "": "If it is mostly read"} {
		log := mix(0.5, keys(op+",hot"), keys("GET,k%d", 900)).log("op,key")
		if got := mustRead(t, log, Options{}).Diagnose(16).Findings[0].Remedy; !strings.Contains(got, want) {
			t.Errorf("%q: %s", op, got)
		}
	}
}

func TestShortLogs(t *testing.T) {
	for log, want := range map[string]string{
		"key\na\n":                       TooShort,
		"key\na\nb\na\nc\n":              TooShort,
		"key\na\na\nb\na\na\na\nc\na\n":  HotKey,
		"key,time\na,1\nb,1\nc,1\nd,1\n": TooShort,
	} {
		if got := mustRead(t, log, Options{}).Diagnose(16).Verdict; got != want {
			t.Errorf("%q: %s, want %s", log, got, want)
		}
	}
}

func TestALongLogIsSampledEvenly(t *testing.T) {
	// The hot key comes at every fourth line, which a fixed stride would miss or exaggerate.
	log := workload(func(i int, _ *rand.Rand) string {
		if i%4 == 0 {
			return strings.Repeat("hot", 100)
		}
		return fmt.Sprintf("%06d", i)
	}).log("key")
	trace, err := readSample(t.Context(), strings.NewReader(log), Options{}, 1000)
	if err != nil {
		t.Fatal(err)
	}
	r := trace.Diagnose(16)
	if r.Requests != logLength || r.Analyzed > 1000 || r.Verdict != Sequential || math.Abs(r.TopKeys[0].Share-0.25) > 0.05 || len(r.TopKeys[0].Key) > 220 {
		t.Errorf("%+v", r)
	}
}

func TestRealTrafficRaisesNoFalseAlarm(t *testing.T) {
	for name, want := range map[string]string{"nasa-http": "", "shop-web12": "", "orm-busy": "hot_tenant t17:"} {
		file, err := os.Open(testenv.Corpus(t, "traces/"+name+".csv.gz"))
		if err != nil {
			t.Fatal(err)
		}
		trace, err := readSample(t.Context(), file, Options{}, 1<<17)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
		if got := findings(trace.Diagnose(16)); got != want {
			t.Errorf("%s: %q, want %q", name, got, want)
		}
	}
}

func TestIncidentsAreFoundInRealTraffic(t *testing.T) {
	file, err := os.Open(testenv.Corpus(t, "traces/nasa-http.csv.gz"))
	if err != nil {
		t.Fatal(err)
	}
	trace, err := Read(t.Context(), file, Options{})
	if err := errors.Join(err, file.Close()); err != nil {
		t.Fatal(err)
	}
	usual := func(i int, _ *rand.Rand) string {
		r := trace.requests[i]
		return fmt.Sprintf("%s,%q", trace.owners[r.owner], trace.keys[r.key])
	}
	for want, incident := range map[string]workload{
		"hot_key /launch":  keys("%d,/launch", 900),
		"hot_tenant robot": keys("robot,/archive/page-%d", 300),
		"sequential_keys":  func(i int, r *rand.Rand) string { return fmt.Sprintf("%d,/upload/%d", r.IntN(900), 50_000+i) },
	} {
		log := during(logLength/2, logLength, mix(0.5, incident, usual), usual).log("client,key")
		if got := findings(mustRead(t, log, Options{}).Diagnose(16)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
