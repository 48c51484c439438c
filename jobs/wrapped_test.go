package jobs_test

import (
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/jobs"
)

const (
	mailJob    = "ActionMailer::MailDeliveryJob"
	oldMailJob = "ActionMailer::DeliveryJob"
	delayedJob = "Sidekiq::Extensions::DelayedClass"

	// What UserMailer.with(account: 7).welcome(42).deliver_later adds to its first three arguments.
	mailArgs = `{"params":{"account":{"_aj_globalid":"gid://shop/Account/7"}},"args":[42],` +
		`"_aj_ruby2_keywords":["args"]}`
	// Report.delay.build(2**70, {shop_id: :acme, "s" => ":x", n: nil}, "007")
	delayedArgs = "---\n- !ruby/class 'Report'\n- :build\n- - 1180591620717411303424\n" +
		"  - :shop_id: :acme\n    s: \":x\"\n    :n:\n  - '007'\n"
)

func mail(wrapper, rest string) string {
	return `{"class":"Sidekiq::ActiveJob::Wrapper","wrapped":"` + wrapper + `","args":[{"arguments":` +
		`["UserMailer","welcome","deliver_now"` + rest + `]}]}`
}

func delayed(class, yaml string) string {
	quoted, _ := json.Marshal(yaml)
	return `{"class":"` + class + `","args":[` + string(quoted) + `]}`
}

func TestWrappedJobs(t *testing.T) {
	const welcome, gemJob = "UserMailer#welcome", "Sidekiq::DelayExtensions::DelayedModel"
	const parameterized = "ActionMailer::Parameterized::DeliveryJob"
	model := "---\n- !ruby/object:Shop::Order\n  id: 7\n- :ship\n- - &1 acme\n- :to: *1\n"
	for _, c := range []struct {
		payload, forClass, path string
		want                    [4]string // class and tenant, then the alias's
	}{
		{mail(mailJob, ","+mailArgs), "default", "args.0", [4]string{welcome, "42", mailJob, "UserMailer"}},
		{mail(mailJob, ","+mailArgs), welcome, "args.0", [4]string{welcome, "42", mailJob, ""}},
		{mail(mailJob, ","+mailArgs), welcome, "params.account", [4]string{welcome, "7", mailJob, ""}},
		{mail(mailJob, ","+mailArgs), "default", "globalid.Account", [4]string{welcome, "7", mailJob, ""}},
		{mail(mailJob, ","+mailArgs), mailJob, "args.3.args.0", [4]string{welcome, "42", mailJob, ""}},
		{mail(mailJob, `,{"args":[]}`), "default", "args.0", [4]string{welcome, "", mailJob, "UserMailer"}},
		{mail(oldMailJob, ",42"), "default", "args.0", [4]string{welcome, "42", oldMailJob, "UserMailer"}},
		{mail(parameterized, `,{"a":1},42`), "default", "args.0", [4]string{parameterized, "42", "", "UserMailer"}},
		{mail("OwnDeliveryJob", ","+mailArgs), "default", "args.0",
			[4]string{"OwnDeliveryJob", "42", "", "UserMailer"}},
		{delayed(delayedJob, delayedArgs), "default", "args.0",
			[4]string{"Report.build", "1180591620717411303424", delayedJob, delayedArgs}},
		{delayed(delayedJob, delayedArgs), "Report.build", "args.1.shop_id",
			[4]string{"Report.build", "acme", delayedJob}},
		{delayed(delayedJob, delayedArgs), "default", "args.1.s", [4]string{"Report.build", ":x", delayedJob}},
		{delayed(delayedJob, delayedArgs), "default", "args.1.n", [4]string{"Report.build", "", delayedJob}},
		{delayed(delayedJob, delayedArgs), "default", "args.2", [4]string{"Report.build", "007", delayedJob}},
		{delayed(gemJob, model), "default", "args.1.to", [4]string{"Shop::Order.ship", "acme", gemJob}},
		{delayed(delayedJob, "- [unclosed"), "default", "args.1", [4]string{delayedJob}},
		{`{"class":"Generic","display_class":"Import","args":[5]}`, "default", "args.0",
			[4]string{"Generic", "5", "Import"}},
	} {
		reader, err := jobs.NewSidekiq(map[string]string{c.forClass: c.path})
		if err != nil {
			t.Fatal(err)
		}
		j, _ := reader.Parse([]byte(c.payload))
		if got := [4]string{j.Class, j.Tenant, j.Alias.Class, j.Alias.Tenant}; got != c.want {
			t.Errorf("%s for %s of %s:\n got %q\nwant %q", c.path, c.forClass, c.payload, got, c.want)
		}
		if strings.Contains(j.Alias.Class, "::") && !slices.Contains(jobs.WrappersOf(j.Class), j.Alias.Class) {
			t.Errorf("%s is not among the wrappers of %s", j.Alias.Class, j.Class)
		}
	}
}

// A held job is kept under one class and tenant, and its rule must still be the one that decides.
func TestRulesMatchEitherName(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(words string) string {
		all := strings.Split(words, ",")
		return all[random.IntN(len(all))]
	}
	j := jobs.Job{Class: "M#hi", Tenant: "42", Queue: "q", Alias: jobs.Alias{Class: "Wrap", Tenant: "M"}}
	for range 2000 {
		var rules []jobs.Rule
		var want []string
		for i := range 3 {
			r := jobs.Rule{
				ID: strconv.Itoa(i), Action: jobs.Quarantine, All: true,
				Class: pick(",M#hi,M#*,Wrap,W*,[MW]*,Other"), Tenant: pick(",42,M,other"), Queue: pick(",q,other"),
			}
			rules = append(rules, r)
			matches := !strings.Contains(strings.ToLower(r.Class+r.Tenant+r.Queue), "other")
			if matches {
				want = append(want, r.ID)
			}
			if r.Matches(j) != matches {
				t.Fatalf("%+v: want a match to be %v", r, matches)
			}
		}
		set, err := jobs.NewSet(rules...)
		if err != nil {
			t.Fatal(err)
		}
		var got []string
		for _, r := range set.Match(j) {
			got = append(got, r.ID)
		}
		slices.Sort(got)
		if !slices.Equal(got, want) {
			t.Fatalf("%+v: got %v, want %v", rules, got, want)
		}
		if r := set.Judge(j, nil).Rule; r != nil && set.Judge(j.As(r), nil).Rule != r {
			t.Fatalf("%+v: another rule decides for %+v", rules, j.As(r))
		}
	}
}

func FuzzDelayed(f *testing.F) {
	f.Add(delayedArgs)
	f.Add("- a\n- b\n- &x [*x, {*x : *x}]\n")
	reader, _ := jobs.NewSidekiq(map[string]string{"default": "args.0.0"})
	f.Fuzz(func(t *testing.T, yaml string) {
		j, ok := reader.Parse([]byte(delayed(delayedJob, yaml)))
		if !ok || !(jobs.Rule{Class: delayedJob}).Matches(j) || len(j.Class) > 512 || len(j.Tenant) > 512 {
			t.Errorf("got %+v, %v", j, ok)
		}
	})
}
