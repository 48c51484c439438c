package celery

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/jobs"
)

func open(t testing.TB, settings jobengine.Settings) jobengine.ListSystem {
	t.Helper()
	s, err := Open(settings)
	if err != nil {
		t.Fatal(err)
	}
	return s.(jobengine.ListSystem)
}

func task(form, headers, body string) string {
	const text = `{"body": %q, "content-type": "application/%s", "headers": {%s}, "properties": ` +
		`{"body_encoding": "base64", "delivery_info": {"routing_key": "bulk"}}}`
	return fmt.Sprintf(text, base64.StdEncoding.EncodeToString([]byte(body)), form, headers)
}

var paths = map[string]string{"default": "args.0", "k": "kwargs.shop.id", "h": "headers.tenant"}

func TestParse(t *testing.T) {
	s := open(t, jobengine.Settings{TenantPaths: paths})
	const hex = `{"__type__": "uuid", "__value__": {"hex": "0b0e4a3c6f0c4c5e9d550123456789ab"}}`
	for _, c := range []struct {
		form, headers, body string
		want                jobs.Job
	}{
		{"json", `"task": "a", "id": "1", "eta": null`, `[[9007199254740993], {}]`, jobs.Job{Class: "a", ID: "1", Tenant: "9007199254740993"}},
		{"json", `"task": "a"`, `[["caf\u00e9", NaN], {}]`, jobs.Job{Class: "a", Tenant: "café"}},
		{"json", `"task": "a"`, `[[` + hex + `], {}]`, jobs.Job{Class: "a", Tenant: "0b0e4a3c-6f0c-4c5e-9d55-0123456789ab"}},
		{"json", `"task": "a"`, `[[null], {}]`, jobs.Job{Class: "a"}},
		{"json", `"task": "a"`, `[["` + strings.Repeat("x", 513) + `"], {}]`, jobs.Job{Class: "a"}},
		{"json", `"task": "k"`, `[[1], {"shop": {"id": "7"}}]`, jobs.Job{Class: "k", Tenant: "7"}},
		{"json", `"task": "a", "compression": "application/x-gzip"`, `[[1], {}]`, jobs.Job{Class: "a"}},
		{"x-python-serialize", `"task": "a", "argsrepr": "(1,)"`, `[[1], {}]`, jobs.Job{Class: "a"}},
		{"x-python-serialize", `"task": "h", "tenant": 7`, "\x80\x04", jobs.Job{Class: "h", Tenant: "7"}},
		{"json", `"task": "a", "eta": "1970-01-01T02:00:09.000001+02:00"`, ``, jobs.Job{Class: "a", Due: 10}},
		{"json", `"task": "a", "eta": "1970-01-01T00:00:09"`, ``, jobs.Job{Class: "a", Due: 9}},
		{"json", `"task": "a", "eta": "soon"`, ``, jobs.Job{Class: "a"}},
		{"json", ``, `{"task": "k", "id": "1", "kwargs": {"shop": {"id": 7}}}`, jobs.Job{Class: "k", ID: "1", Tenant: "7"}},
		{"json", `"ticket": "1"`, `{"worker": {"ok": "pong"}}`, jobs.Job{}},
	} {
		if c.want.Class != "" {
			c.want.Queue = "bulk"
		}
		got, ok := s.Parse([]byte(task(c.form, c.headers, c.body)))
		if got != c.want || ok != (c.want.Class != "") {
			t.Errorf("%s %.60s: got %#v, %v, want %#v", c.headers, c.body, got, ok, c.want)
		}
	}
}

func TestListsAndKeysAgree(t *testing.T) {
	s := open(t, jobengine.Settings{Namespace: "shop:", Queues: []string{"a", "a:2"}})
	for key, want := range map[string]string{
		"shop:a": "a", "shop:a\x06\x163": "a", "shop:a:3": "a", "shop:a:2": "a:2", "shop:a:2\x06\x169": "a:2",
		"a": "", "shop:b": "", "shop:a:10": "", "shop:unacked": "",
	} {
		name, ok := s.QueueOf([]byte(key))
		queue, _ := jobengine.SplitList(name)
		back, _ := s.List(name)
		if queue != want || ok != (want != "") || ok && back != key {
			t.Errorf("%q is queue %q, %v, at %q; want %q", key, queue, ok, back, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(task("json", `"task": "k", "eta": "2030-01-01T00:00:00Z"`, `[[1], {"shop": {"id": 7}}]`)))
	f.Add([]byte(`{"body": "{\"task\": \"a\", \"args\": [1]}", "content-type": "application/json"}`))
	s := open(f, jobengine.Settings{TenantPaths: paths})
	f.Fuzz(func(t *testing.T, payload []byte) {
		j, ok := s.Parse(payload)
		if ok == (j.Class == "") || max(len(j.Class), len(j.Tenant), len(j.ID)) > maxName {
			t.Errorf("%#v, %v", j, ok)
		}
	})
}
