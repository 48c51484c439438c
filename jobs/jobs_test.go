package jobs_test

import (
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/heatsink/heatsink/jobs"
)

func newSet(t interface{ Fatal(...any) }, rules ...jobs.Rule) *jobs.Set {
	for i := range rules {
		rules[i].ID = fmt.Sprint(i)
	}
	set, err := jobs.NewSet(rules...)
	if err != nil {
		t.Fatal(err)
	}
	return set
}

func TestPrecedence(t *testing.T) {
	const q, r, p, l = jobs.Quarantine, jobs.Reroute, jobs.Postpone, jobs.Limit
	job := jobs.Job{Class: "Shop/Sync", Tenant: "42", Queue: "default"}
	health := func(store, _ string) (time.Duration, bool) { return 0, store == "well" }
	for name, c := range map[string]struct {
		want  string
		rules []jobs.Rule
	}{
		"quarantine beats a closer reroute": {"0",
			[]jobs.Rule{{Action: q, All: true}, {Action: r, Tenant: "42", ToQueue: "slow"}}},
		"reroute beats postpone": {"0",
			[]jobs.Rule{{Action: r, All: true, Shell: "s"}, {Action: p, Tenant: "42", Store: "ill"}}},
		"any unhealthy store postpones": {"0",
			[]jobs.Rule{{Action: p, All: true, Store: "ill"}, {Action: p, Tenant: "42", Store: "well"},
				{Action: l, All: true, Rate: 1}}},
		"a healthy store leaves the limit": {"1",
			[]jobs.Rule{{Action: p, All: true, Store: "well"}, {Action: l, All: true, Rate: 1}}},
		"tenant beats class and queue": {"0",
			[]jobs.Rule{{Action: q, Tenant: "42"}, {Action: q, Class: "Shop/Sync", Queue: "default"}}},
		"class beats pattern": {"0",
			[]jobs.Rule{{Action: q, Class: "Shop/Sync"}, {Action: q, Class: "S*c", Queue: "default"}}},
		"pattern beats queue": {"0",
			[]jobs.Rule{{Action: q, Class: "S*c"}, {Action: q, Queue: "default"}}},
		"keeping beats dropping": {"0",
			[]jobs.Rule{{Action: q, Tenant: "42"}, {Action: q, Tenant: "42", Drop: true}}},
		"the newest wins": {"1",
			[]jobs.Rule{{Action: l, Tenant: "42", Rate: 1}, {Action: l, Tenant: "42", Rate: 2}}},
		"a job that has arrived stays": {"",
			[]jobs.Rule{{Action: r, Tenant: "42", ToQueue: "default"}, {Action: r, All: true, ToQueue: "slow"}}},
		"a circle moves nothing": {"",
			[]jobs.Rule{{Action: r, Queue: "default", ToQueue: "slow"},
				{Action: r, Queue: "slow", ToQueue: "default"}}},
	} {
		got := ""
		if v := newSet(t, c.rules...).Judge(job, health); v.Rule != nil {
			got = v.Rule.ID
		}
		if got != c.want {
			t.Errorf("%s: rule %q decided, want %q", name, got, c.want)
		}
	}
}

func TestValidateNamesTheCause(t *testing.T) {
	for want, r := range map[string]jobs.Rule{
		"--all":              {Action: jobs.Quarantine, Class: "**"},
		"every job":          {Action: jobs.Quarantine, Class: "?*"},
		"malformed":          {Action: jobs.Quarantine, Class: "Sync*["},
		`"pause"`:            {Action: "pause", Class: "A"},
		"a queue or a shell": {Action: jobs.Reroute, Class: "A"},
		"already":            {Action: jobs.Reroute, Queue: "q", ToQueue: "q"},
		"needs a store":      {Action: jobs.Postpone, Class: "A"},
		"needs a rate":       {Action: jobs.Limit, Class: "A"},
		"rate NaN":           {Action: jobs.Limit, Class: "A", Rate: math.NaN()},
		"can drop":           {Action: jobs.Limit, Class: "A", Rate: 1, Drop: true},
	} {
		if err := r.Validate(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %s", r, err, want)
		}
	}
}

func TestTheIndexFindsWhatEachRuleMatches(t *testing.T) {
	name := rapid.SampledFrom([]string{"", "a", "b", "ab"})
	rapid.Check(t, func(t *rapid.T) {
		set := newSet(t, rapid.SliceOfN(rapid.Custom(func(t *rapid.T) jobs.Rule {
			class := rapid.SampledFrom([]string{"", "*", "a", "ab", "a*", "*b", "?", "[ab]b"}).Draw(t, "class")
			return jobs.Rule{Action: jobs.Quarantine, All: true, Class: class, Tenant: name.Draw(t, "tenant"),
				Queue: name.Draw(t, "queue")}
		}), 0, 20).Draw(t, "rules")...)
		for range 5 {
			job := jobs.Job{Class: name.Draw(t, "class"), Tenant: name.Draw(t, "tenant"), Queue: name.Draw(t, "queue")}
			var got, want []string
			for _, r := range set.Match(job) {
				got = append(got, r.ID)
			}
			for _, r := range set.Rules() {
				if r.Matches(job) {
					want = append(want, r.ID)
				}
			}
			slices.Sort(got)
			slices.Sort(want)
			if !slices.Equal(got, want) {
				t.Fatalf("%+v matches %v, want %v", job, got, want)
			}
		}
	})
}

const (
	sidekiq6 = `{"retry":true,"queue":"default","args":[9007199254740993,{"shop_id":"7"}],"class":"RecordJob",` +
		`"jid":"b539","created_at":1798212887.0001435}`
	sidekiq8 = `{"class":"RecordJob","args":[1180591620717411303424],"jid":"cf82","created_at":1798213167448,` +
		`"cattr":[` +
		`[{"_aj_serialized":"ActiveJob::Serializers::SymbolSerializer","value":"shop"},` +
		`{"_aj_globalid":"gid://shop/Shop/a%2Fb?x=1"}],` +
		`[{"_aj_serialized":"ActiveJob::Serializers::SymbolSerializer","value":"tenant_id"},9007199254740993],` +
		`["user",{"org":7}],` +
		`["plan",{"_aj_serialized":"ActiveJob::Serializers::SymbolSerializer","value":"gold"}]]}`
	activeJob6 = `{"queue":"default","class":"ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper",` +
		`"wrapped":"ReportJob","args":[{"job_class":"ReportJob",` +
		`"arguments":[{"_aj_globalid":"gid://shop/User/5"},{"shop_id":9,` +
		`"in":{"_aj_globalid":"gid://shop/Account/42"}}]}],"jid":"316d","cattr":{"tenant_id":43}}`
	activeJob8 = `{"class":"Sidekiq::ActiveJob::Wrapper","args":[{"job_class":"Shop::ReportJob",` +
		`"arguments":["caf\u00e9"]}]}`
)

func TestParse(t *testing.T) {
	for _, c := range [][4]string{
		{sidekiq6, "args.0", "RecordJob", "9007199254740993"},
		{sidekiq6, "args.1.shop_id", "RecordJob", "7"},
		{sidekiq6, "args.1", "RecordJob", ""},
		{sidekiq6, "cattr.tenant_id", "RecordJob", ""},
		{sidekiq8, "args.0", "RecordJob", "1180591620717411303424"},
		{sidekiq8, "cattr.shop", "RecordJob", "a/b"},
		{sidekiq8, "cattr.tenant_id", "RecordJob", "9007199254740993"},
		{sidekiq8, "cattr.user.org", "RecordJob", "7"},
		{sidekiq8, "cattr.plan", "RecordJob", "gold"},
		{sidekiq8, "cattr.other", "RecordJob", ""},
		{`{"class":"A","tags":["x","y"]}`, "tags.1", "A", "y"},
		{activeJob6, "args.0", "ReportJob", "5"},
		{activeJob6, "args.1.shop_id", "ReportJob", "9"},
		{activeJob6, "globalid.Account", "ReportJob", "42"},
		{activeJob6, "cattr.tenant_id", "ReportJob", "43"},
		{activeJob8, "args.0", "Shop::ReportJob", "café"},
		{`{"class":"A","args":[null]}`, "args.0", "A", ""},
		{sidekiq6[:len(sidekiq6)-1], "args.0", "", ""},
		{`["class","A"]`, "args.0", "", ""},
		{`{"class":7}`, "args.0", "", ""},
		{strings.Repeat("[", 1<<20), "args.0", "", ""},
	} {
		reader, err := jobs.NewSidekiq(map[string]string{"default": "jid", c[2]: c[1]})
		if err != nil {
			t.Fatal(err)
		}
		if j, ok := reader.Parse([]byte(c[0])); j.Class != c[2] || j.Tenant != c[3] || ok != (c[2] != "") {
			t.Errorf("%s of %.80s: got %+v, %v; want %s of %q", c[1], c[0], j, ok, c[2], c[3])
		}
	}
}

func TestMalformedTenantPaths(t *testing.T) {
	for _, path := range []string{"", "args", "args..0", "args[0]", "args.#", "globalid"} {
		if _, err := jobs.NewSidekiq(map[string]string{"default": path}); err == nil {
			t.Errorf("%q was accepted", path)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{sidekiq6, sidekiq8, activeJob6, activeJob8} {
		f.Add(seed)
	}
	reader, _ := jobs.NewSidekiq(map[string]string{"default": "args.0", "ReportJob": "globalid.Account"})
	f.Fuzz(func(t *testing.T, payload string) {
		j, ok := reader.Parse([]byte(payload))
		if spaced, _ := reader.Parse([]byte(" " + payload + "\n")); ok != (j.Class != "") || spaced != j {
			t.Errorf("got %+v, %v, and with spaces around it %+v", j, ok, spaced)
		}
		// A plain job must read as the standard decoder has it. Only that one mends broken Unicode.
		var doc map[string]any
		decoder := json.NewDecoder(strings.NewReader(payload))
		decoder.UseNumber()
		if decoder.Decode(&doc) != nil || !json.Valid([]byte(payload)) {
			if ok {
				t.Errorf("got %+v from what is not a JSON object", j)
			}
			return
		}
		class, _ := doc["class"].(string)
		id, _ := doc["jid"].(string)
		if len(payload) > 512 || class == "" || doc["wrapped"] != nil || strings.HasSuffix(class, "Wrapper") ||
			strings.Contains(class+id, "\ufffd") {
			return
		}
		if j.Class != class || j.ID != id {
			t.Errorf("got %+v, want the class %q and the ID %q", j, class, id)
		}
		if args, _ := doc["args"].([]any); len(args) > 0 && class != "ReportJob" {
			if number, is := args[0].(json.Number); is && j.Tenant != number.String() {
				t.Errorf("got the tenant %q, want %s", j.Tenant, number)
			}
		}
	})
}
