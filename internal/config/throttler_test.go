package config

import (
	"fmt"
	"strings"
	"testing"
)

func parseStore(keys string) (*Config, error) {
	return parse("f", []byte("stores:\n  main: {"+keys+"}"), func(string) (string, bool) { return "", false }, nil)
}

func TestStoreMistakes(t *testing.T) {
	const primary = `primary: "mysql://u:hunter2@db", `
	for keys, want := range map[string]string{
		`type: mysql`:                             "stores.main: has nothing to watch",
		`replicas: [db]`:                          "type: must be mysql, postgres or redis",
		`primary: "mysql://u:${NOPE}@db"`:         "NOPE",
		primary + `type: redis`:                   "primary: must start with redis://",
		primary + `max_lag: 1`:                    "with its unit",
		primary + `max_lag: 0s`:                   "above zero",
		primary + `groups: {api: {max_lag: 1s}}`:  "groups.api: needs replicas or discover",
		primary + `heartbeat: {table: "a; drop"}`: "must be a table's name",
		primary + `ignore: {above: 5}`:            "no effect without count",
		primary + `ignore: {http_check: {}}`:      "port: is needed",

		`type: mysql, discover: {from: primary}`:                         "needs the store's primary",
		`type: mysql, discover: {from: haproxy, urls: [lb], pool: p}`:    "needs login",
		primary + `discover: {from: haproxy, urls: [lb]}`:                "pool: is needed",
		primary + `discover: {from: vitess, keyspace: k}`:                "urls: must list",
		primary + `discover: {pool: p}`:                                  "goes with `from: haproxy`",
		primary + `signals: {s: {measure: running}}`:                     "max: is needed",
		primary + `signals: {s: {max: 1}}`:                               "either a measure or a query",
		primary + `signals: {lag: {query: q, max: 1}}`:                   "name is taken",
		primary + `signals: {s: {query: q, max: 1, on: api}}`:            "on: must be primary, or a group",
		`replicas: ["mysql://db"], signals: {s: {query: q, max: 1}}`:     "no primary to read this from",
		`primary: "redis://r", signals: {s: {measure: running, max: 1}}`: "no such measure",
		primary + `apps: {a: {signals: [cpu]}}`:                          "no such signal; it has lag",
		primary + `apps: {a: {group: api}}`:                              "no such group",
		primary + `apps: {a: {priority: urgent}}`:                        "low, normal or high",
	} {
		_, err := parseStore(keys)
		if got := fmt.Sprint(err); !strings.HasPrefix(got, "f:2: ") || !strings.Contains(got, want) || strings.Contains(got, "\n") || strings.Contains(got, "hunter2") {
			t.Errorf("%s\ngives %s\nwant  %s", keys, got, want)
		}
	}
}

func TestGroupsInheritTheThreshold(t *testing.T) {
	cfg, err := parseStore(`primary: "postgresql://db", max_lag: 2s, groups: {api: {replicas: [a]}, jobs: {replicas: [b], max_lag: 1m}}`)
	if err != nil {
		t.Fatal(err)
	}
	store := cfg.Stores["main"]
	groups := store.AllGroups()
	if got := fmt.Sprintln(store.StoreType(), len(groups), groups["api"].MaxLag, groups["jobs"].MaxLag); got != "postgres 2 2s 1m0s\n" {
		t.Error(got)
	}
}
