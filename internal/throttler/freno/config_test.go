package freno

import (
	"bytes"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/throttler"
)

func lookup(name string) (string, bool) {
	value, ok := map[string]string{"DB_PASSWORD": "p@ss/word", "CELL": "east", "LB": "lb2", "EMPTY": ""}[name]
	return value, ok
}

func sample(t testing.TB) []byte {
	data, err := os.ReadFile("testdata/freno.json")
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestParseConfig(t *testing.T) {
	c, err := ParseConfig(sample(t), lookup)
	if err != nil {
		t.Fatal(err)
	}
	static, balanced, proxied := c.Stores["static"], c.Stores["balanced"], c.Stores["proxied"]
	vitess := c.Stores["sharded"].Groups[group].Discover.Vitess
	for _, pair := range [][2]any{
		{c.ListenPort, "9777"},
		{static.Groups[group].Replicas, "[mysql://watcher:p%40ss%2Fword@db1:3310/information_schema mysql://watcher:p%40ss%2Fword@db2:3307/information_schema]"},
		{static.Ignore, "{[backup] {0 } true 1 10}"},
		{[]any{static.Signals[0].Measure == throttler.Lag, static.Signals[0].Max}, "[true 1.5]"},
		{balanced.Ignore.HTTPCheck, "{9200 /in-service}"},
		{*balanced.Groups[group].Discover.HAProxy, "{[http://lb1:1001 https://lb2/stats] readers 3310}"},
		{[]any{balanced.Groups[group].Replicas, balanced.Signals[0].QueryIsLag, balanced.Signals[0].Max}, "[[] true 0.8]"},
		{*proxied.Groups[group].Discover.ProxySQL, "{[mysql://stats:stats@proxysql1:6032/stats] 20 10s}"},
		{[]any{proxied.Signals[0].QueryIsLag, proxied.Signals[0].Interval}, "[false 500ms]"},
		{*vitess, "{http://vtctld:15000/api/ shop -80 [east] 0s}"},
		{strings.Join(c.Warnings, "\n"), `Freno's key MemcacheServers is not used: nothing is published to memcached; clients must ask over HTTP
Freno's key RaftDataDir is not used: there is no leader, and nodes share denies through etcd
Freno's key Stores.MySQL.Clusters.static.Treshold is not used: it is not one of Freno's settings
the variable ${UNSET_USER} is not set, so User is inherited`},
	} {
		if got := fmt.Sprint(pair[0]); got != pair[1] {
			t.Errorf("got  %s\nwant %s", got, pair[1])
		}
	}

	windows := append([]byte("\uFEFF"), bytes.ReplaceAll(sample(t), []byte("\n"), []byte("\r\n"))...)
	if again, err := ParseConfig(windows, lookup); err != nil || !reflect.DeepEqual(again, c) {
		t.Errorf("as saved on Windows: %+v, %v", again, err)
	}
}

func TestParseConfigNamesTheCause(t *testing.T) {
	cluster := func(keys string) string { return `{"Stores": {"MySQL": {"Clusters": {"c": {` + keys + `}}}}}` }
	for text, cause := range map[string]string{
		"":                          "not valid JSON",
		"[]":                        "the file must be an object",
		"{\n\"ListenPort\": 1,\n}":  "line 3: not valid JSON",
		"{\n\"ListenPort\": \"1\"}": "line 2: ListenPort must be a whole number",
		`{"ListenPort": 70000}`:     "from 1 to 65535",
		"{}":                        "nothing under Stores.MySQL.Clusters",

		cluster(`"ThrottleThreshold": "1,5"`):                                         "ThrottleThreshold must be a number",
		cluster(`"Password": "${NOPE}"`):                                              `cluster "c": Password needs the environment variable ${NOPE}`,
		cluster(`"HAProxySettings": {"Addresses": "${NOPE}:80", "PoolName": "p"}`):    "${NOPE}, which is not set",
		cluster(`"StaticHostsSettings": {"Hosts": ["u:hunter2@db:port"]}`):            `"db:port" is not a host`,
		cluster(`"Password": "${EMPTY}", "HAProxySettings": {"Host": "lb"}`):          "has no hosts",
		cluster(`"ThrottleThreshold": 0.5, "StaticHostsSettings": {"Hosts": ["db"]}`): "fractions of a second",
	} {
		c, err := ParseConfig([]byte(text), lookup)
		if got := fmt.Sprint(err, c.Warnings); !strings.Contains(got, cause) || strings.Contains(got, "hunter2") {
			t.Errorf("%s gives %s, want %s", text, got, cause)
		}
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add(sample(f))
	f.Fuzz(func(t *testing.T, data []byte) {
		c, _ := ParseConfig(data, lookup)
		for name, store := range c.Stores {
			if len(store.Signals) != 1 || store.Groups[store.Signals[0].Group].Login == nil {
				t.Errorf("store %q cannot run: %+v", name, store)
			}
		}
	})
}
