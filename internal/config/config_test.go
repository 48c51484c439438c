package config

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"
)

func parseWith(text string, env map[string]string) (*Config, error) {
	return parse("f", []byte(text), func(name string) (string, bool) {
		value, ok := env[name]
		return value, ok
	}, withJobSystems)
}

func mustParse(t *testing.T, text string, env map[string]string) *Config {
	t.Helper()
	cfg, err := parseWith(text, env)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

const sample = `# A comment.
listen: 127.0.0.1:7000
log: {level: debug}
etcd_compact: No
redis:
  shards:
    a: redis://127.0.0.1:7001
    01: redis://:${PASSWORD}@${HOST:-127.0.0.1}:7002
hot:
  threshold: 600/m
  max_stale: 250 ms
  cache_size: 1.5GB
  strict: &locks ["lock:*", "$${literal}"]
  exclude: *locks
drain:
  # timeout: 1s
`

func TestValuesAndDefaults(t *testing.T) {
	for name, text := range map[string]string{
		"clean":    sample,
		"notepad":  "\ufeff" + strings.ReplaceAll(sample, "\n", "\r\n"),
		"document": "---\n" + sample + "---\n",
	} {
		cfg := mustParse(t, text, map[string]string{"PASSWORD": "pw"})
		got := fmt.Sprint(cfg.Listen, " ", cfg.HTTP, cfg.Log, cfg.EtcdCompact, cfg.Drain, cfg.Redis.Shards, cfg.Redis.Timeout,
			cfg.Hot.Threshold, cfg.Hot.MaxStale, cfg.Hot.CacheSize, cfg.Hot.Exclude, cfg.Hot.Mode)
		const want = "127.0.0.1:7000 127.0.0.1:8087{DEBUG text} false {0s 10s} map[01:redis://127.0.0.1:7002 a:redis://127.0.0.1:7001] 0s " +
			"10 250ms 1610612736 [lock:* ${literal}]protect"
		if got != want {
			t.Errorf("%s:\n got %s\nwant %s", name, got, want)
		}
	}
}

func TestMergeKeys(t *testing.T) {
	cfg := mustParse(t, "drain: &d {timeout: 3s}\nredis: {<<: *d, cluster: [a:1]}\nhot: &h {<<: [*h, {max_stale: 9s, mode: observe}], max_stale: 4s}", nil)
	if cfg.Redis.Timeout != 3*time.Second || cfg.Hot.MaxStale != 4*time.Second || cfg.Hot.Mode != "observe" {
		t.Errorf("got %v and %v", cfg.Redis, cfg.Hot)
	}
}

func TestEveryMistakeIsNamedAtOnce(t *testing.T) {
	_, err := parseWith(`listen: 6380
http: 0.0.0.0:8087
redis:
  shards:
    a: redis://:${UNSET}@127.0.0.1:7001
    b: http://127.0.0.1:7002
    c: redis://127.0.0.1:7003/4
    d: redis://127.0.0.1:7004
    e: redis://127.0.0.1:7004
    f: redis://127.0.0.1:7005
    f: redis://127.0.0.1:7006
  timeout: 2
hot:
  treshold: 5/s
  mode: watch
  strict: "lock:*"
  lease:
    - page:*
    -
  allow: []
  max_stale: 0s
colour: red
`, nil)
	want := []string{
		`f:1: listen: "6380" must be HOST:PORT`,
		`f:2: http: 0.0.0.0:8087 is not loopback, so the API needs a token`,
		`f:5: redis.shards.a: needs the environment variable UNSET`,
		`f:6: redis.shards.b: must start with redis://`,
		`f:7: redis.shards.c: must not name a database`,
		`f:9: redis.shards.e: is the same server as shard d`,
		`f:11: redis.shards.f: is given twice; the first is on line 10`,
		`f:12: redis.timeout: "2" must be a length of time with its unit`,
		`f:14: hot.treshold: is not a setting; did you mean threshold?`,
		`f:15: hot.mode: must be protect or observe`,
		`f:16: hot.strict: must be a list`,
		`f:19: hot.lease[1]: has no value`,
		`f:20: hot.allow: is empty`,
		`f:21: hot.max_stale: must be above zero`,
		`f:22: colour: is not a setting; the settings here are`,
	}
	if got := strings.Split(fmt.Sprint(err), "\n"); !slices.EqualFunc(got, want, strings.HasPrefix) {
		t.Errorf("got:\n%v", err)
	}
}

func TestOneMistakeGivesOneMessage(t *testing.T) {
	for text, want := range map[string]string{
		"hot:\n\tmode: observe":             "f:2: not valid YAML: found character that cannot start any token; indent with spaces",
		"data: d\nhot:\n  strict: [*:lock]": "f:3: not valid YAML",
		"data: d\netcd: [${ETCD}]":          "put a value with ${VAR} or brackets in quotes",
		"data: a\n---\ndata: b":             "f:2: a second YAML document",
		"data: caf\xe9\n\n\n":               "save the file as UTF-8",
		"# nothing\n":                       "f: the file holds no setting",
		"- a":                               "f:1: must hold lines of the form",
		"hot:\n  mode:observe":              "f:2: hot: must hold lines of the form `key: value`, with a space",
		"data: ${1}":                        "f:1: data: has a ${ that is not",
		"data: !secret x":                   "f:1: data: starts with !",
		"data: ''":                          "f:1: data: must name a directory",
		"token: short":                      "f:1: token: must be at least 16",
		"http: ':80'\ntoken: ${UNSET}":      "f:2: token: needs the environment variable",
		"redis:":                            "f:1: redis: needs one of shards, cluster and sentinel",
		"redis: redis://h:1":                "f:1: redis: must hold lines",
		"redis: {shards: [h:1]}":            "f:1: redis.shards: must hold lines",
		"redis: {shards: {a: h:1}, cluster: [h:2]}":     "f:1: redis: has cluster and shards; keep one",
		"redis: {shards: {a b: h:1}}":                   "f:1: redis.shards.a b: a name is up to",
		"redis: {cluster: [h:99999]}":                   "f:1: redis.cluster[0]: is not a valid URL: the port",
		"redis:\n  sentinel:\n    addrs: [h:1]":         "f:2: redis.sentinel.name: is missing",
		"redis: {cluster: [h:1]}\nhttp: 127.0.0.1:6380": "f:2: http: 127.0.0.1:6380 is also the listen address",
		"redis: {cluster: [h:1]}\ntls: {redis: {}}":     "f:2: tls.redis: has no effect",
		"etcd: [h:2379]":                                "f:1: etcd[0]: must start with http",
		"etcd: [http://h:1]\ntls: {etcd: {}}":           "f:1: etcd[0]: must start with https://",
		"tls: {listen: {cert: no.pem, key: no.key}}":    "f:1: tls.listen: cannot use certificate no.pem",
		"tls: {http: {cert: no.pem}}":                   "f:1: tls.http: needs both cert and key",
		"hot: {threshold: 1000}":                        `"1000" must be a rate above zero, such as 1000/s`,
		"hot: {threshold: '1,000/s'}":                   "must be a rate",
		"hot: {lease: ['a[0-9']}":                       `f:1: hot.lease[0]: "a[0-9" has a [ with no ]`,
		"hot: {cache_size: 64}":                         "must be a size",
		"etcd_compact: maybe":                           "must be true or false",
		"etcd_compact: '~'":                             "must be true or false",
		"data: " + strings.Repeat("x", maxFile):         "f: the file is over the limit",
	} {
		_, err := parseWith(text, nil)
		if invalid, ok := errors.AsType[*Error](err); !ok || len(invalid.Mistakes) != 1 || !strings.Contains(err.Error(), want) {
			t.Errorf("%.60q:\n got %v\nwant %s", text, err, want)
		}
	}
}

func TestAnyPasswordSurvivesAURL(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		password := strings.TrimRight(rapid.String().Draw(t, "password"), "\r\n")
		cfg, err := parseWith("redis:\n  shards:\n    a: redis://app:${P}@host:1", map[string]string{"P": password})
		if err != nil {
			t.Fatal(err)
		}
		u := cfg.Redis.Shards["a"].Parsed()
		if got, _ := u.User.Password(); got != password || u.Host != "host:1" {
			t.Fatalf("got %q at %s", got, u.Host)
		}
	})
}

func TestSecretsAreNeverShown(t *testing.T) {
	env := map[string]string{"S": "hunter2-hunter2-hunter2", "URL": "redis://:hunter2@h:1"}
	for _, text := range []string{
		"listen: redis://:hunter2@h:1", "listen: ${URL}", "hot:\n  max_stale: ${S}", "log:\n  level: ${S}", "token: hunter2", "token: *hunter2",
		"redis: {cluster: ['redis://:hunter2/x@h:1']}", "redis: {cluster: ['redis://u:1/hunter2@h:1']}", "redis: {cluster: ['redis://:hunter2']}",
		"redis: {cluster: ['redis://h?password=hunter2']}", "redis: {shards: {'redis://:hunter2@h:1'}}",
	} {
		if _, err := parseWith(text, env); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", text, err)
		}
	}

	cfg := mustParse(t, "token: ${S}\nredis:\n  shards:\n    a: ${URL}", env)
	var shown strings.Builder
	fmt.Fprintf(&shown, "%v %+v", cfg, cfg.Redis)
	slog.New(slog.NewTextHandler(&shown, nil)).Info("", "token", cfg.Token, "url", cfg.Redis.Shards["a"])
	if err := json.NewEncoder(&shown).Encode(cfg); err != nil || strings.Contains(shown.String(), "hunter2") {
		t.Errorf("%v: %s", err, &shown)
	}
}

func TestNeedRestart(t *testing.T) {
	old := mustParse(t, "redis: {shards: {a: h:1}}", nil)
	next := mustParse(t, "listen: :1\nlog: {level: warn, format: json}\nhot: {mode: observe}\nredis: {shards: {a: h:1, b: h:2}, database: 1}", nil)
	if got := old.NeedRestart(next); !slices.Equal(got, []string{"listen", "log.format", "redis.database"}) {
		t.Errorf("got %v", got)
	}
	if got := old.NeedRestart(mustParse(t, "{}", nil)); !slices.Equal(got, []string{"redis"}) {
		t.Errorf("got %v", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(sample)
	f.Add("a: &a [*a]\nredis: &r {<<: *r, shards: *r}")
	f.Fuzz(func(t *testing.T, text string) {
		if strings.Contains(text, "tls") {
			t.Skip("it would read the files that it names")
		}
		cfg, err := parseWith(text, map[string]string{"PASSWORD": "pw"})
		if invalid, ok := errors.AsType[*Error](err); err != nil && (!ok || len(invalid.Mistakes) == 0) {
			t.Fatalf("no mistake is named: %v", err)
		}
		if err == nil && len(cfg.NeedRestart(cfg)) > 0 {
			t.Fatal("a configuration differs from itself")
		}
	})
}
