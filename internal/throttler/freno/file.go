package freno

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
)

// file is the part of Freno's configuration that we use.
type file struct {
	ListenPort int
	Stores     struct {
		MySQL struct {
			settings
			IgnoreDialTCPErrors bool
			Collation           string
			VitessCells         []string
			ProxySQLAddresses   []string
			ProxySQLUser        string
			ProxySQLPassword    string
			Clusters            map[string]cluster
		}
	}
}

// settings are given for all clusters, and each may override them.
type settings struct {
	User, Password       string
	Port                 int
	MetricQuery          string
	ThrottleThreshold    float64
	CacheMillis          int
	IgnoreHosts          []string
	IgnoreHostsCount     int
	IgnoreHostsThreshold float64
	HTTPCheckPort        int
	HTTPCheckPath        string
}

type cluster struct {
	settings
	HAProxySettings struct {
		Host, Addresses, PoolName string
		Port                      int
	}
	ProxySQLSettings struct {
		Addresses                        []string
		User, Password                   string
		HostgroupID, IgnoreServerTTLSecs int
	}
	VitessSettings struct {
		API, Keyspace, Shard string
		Cells                []string
		TimeoutSecs          int
	}
	StaticHostsSettings struct{ Hosts []string }
}

// decode reads a file as Freno does: keys in any case, and unknown ones passed
// over. It returns the paths of those.
func decode(data []byte) (f file, unused []string, err error) {
	data = bytes.TrimPrefix(data, []byte("\uFEFF"))
	err = json.Unmarshal(data, &f)
	line := func(offset int64) int { return 1 + bytes.Count(data[:offset], []byte("\n")) }
	if e, ok := errors.AsType[*json.SyntaxError](err); ok {
		return f, nil, fmt.Errorf("line %d: not valid JSON in UTF-8: %w", line(e.Offset), e)
	}
	if e, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		want := map[reflect.Kind]string{
			reflect.Int: "a whole number", reflect.Float64: "a number", reflect.String: "text in quotes",
			reflect.Bool: "true or false", reflect.Slice: "a list",
			reflect.Struct: "an object", reflect.Map: "an object",
		}[e.Type.Kind()]
		key := e.Field[strings.LastIndexByte(e.Field, '.')+1:]
		return f, nil, fmt.Errorf("line %d: %s must be %s", line(e.Offset), cmp.Or(key, "the file"), want)
	}
	var tree any
	if err == nil {
		err = json.Unmarshal(data, &tree)
	}
	return f, unknownKeys(tree, reflect.TypeFor[file](), ""), err
}

func unknownKeys(tree any, t reflect.Type, path string) []string {
	object, _ := tree.(map[string]any)
	var unknown []string
	for _, key := range slices.Sorted(maps.Keys(object)) {
		sameName := func(name string) bool { return strings.EqualFold(name, key) }
		if t.Kind() == reflect.Map {
			unknown = append(unknown, unknownKeys(object[key], t.Elem(), path+key+".")...)
		} else if field, ok := t.FieldByNameFunc(sameName); ok && !field.Anonymous {
			unknown = append(unknown, unknownKeys(object[key], field.Type, path+key+".")...)
		} else {
			unknown = append(unknown, path+key)
		}
	}
	return unknown
}

// unusedWarning says what takes the place of a key that we have no use for.
func unusedWarning(path string) string {
	why := "it is not one of Freno's settings"
	switch key := strings.ToLower(path); {
	case strings.Contains(key, "."):
	case strings.Contains(key, "raft"), strings.HasPrefix(key, "backendmysql"):
		why = "there is no leader, and nodes share denies through etcd"
	case key == "datacenter", key == "environment", key == "domain", key == "sharedomain":
		why = "there are no domains; list every replica that should count in the store"
	case strings.HasPrefix(key, "memcache"):
		why = "nothing is published to memcached; clients must ask over HTTP"
	case key == "enableprofiling":
		why = "there is no /debug/pprof"
	}
	return fmt.Sprintf("Freno's key %.200s is not used: %s", path, why)
}
