package freno

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/internal/throttler/inventory"
	"github.com/heatsink/heatsink/internal/throttler/probe"
)

// Config is a Freno configuration in the throttler's terms.
type Config struct {
	ListenPort int
	Stores     map[string]throttler.StoreOptions
	Warnings   []string
}

// ParseConfig reads the contents of Freno's JSON file, with lookup as the environment.
func ParseConfig(data []byte, lookup func(string) (string, bool)) (Config, error) {
	f, unused, err := decode(data)
	if err != nil {
		return Config{}, err
	}
	c := converter{file: f, lookup: lookup}
	for _, path := range unused {
		c.warnings = append(c.warnings, unusedWarning(path))
	}
	config := Config{ListenPort: cmp.Or(f.ListenPort, 8087), Stores: make(map[string]throttler.StoreOptions)}
	if config.ListenPort < 0 || config.ListenPort > 65535 {
		return Config{}, errors.New("ListenPort must be from 1 to 65535")
	}
	clusters := f.Stores.MySQL.Clusters
	if len(clusters) == 0 {
		c.warnings = append(c.warnings, "Freno's configuration has nothing under Stores.MySQL.Clusters")
	}
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		config.Stores[name] = c.store(name, clusters[name])
		if c.err != nil {
			return Config{}, fmt.Errorf("cluster %.100q: %w", name, c.err)
		}
	}
	config.Warnings = c.warnings
	return config, nil
}

// converter keeps its first error, so that each step need not return one.
type converter struct {
	file     file
	lookup   func(string) (string, bool)
	warnings []string
	err      error
}

func (c *converter) fail(format string, args ...any) {
	c.err = cmp.Or(c.err, fmt.Errorf(format, args...))
}

func (c *converter) warn(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(c.warnings, warning) {
		c.warnings = append(c.warnings, warning)
	}
}

// lagQuery spots the usual queries of a heartbeat table. The pacer can then take
// the value for seconds, and settles sooner.
var lagQuery = regexp.MustCompile(`(?is)^\s*select\b.*(heartbeat|\blag|_lag)`)

const group = "replicas"

func (c *converter) store(name string, own cluster) throttler.StoreOptions {
	all := c.file.Stores.MySQL
	if name == "" || strings.Contains(name, "/") {
		c.fail("no URL can hold its name")
	}
	signal := throttler.Signal{
		Name: "lag", Group: group, Max: cmp.Or(own.ThrottleThreshold, all.ThrottleThreshold),
		Interval: max(time.Duration(cmp.Or(own.CacheMillis, all.CacheMillis))*time.Millisecond, 100*time.Millisecond),
	}
	signal.Query = strings.TrimSpace(cmp.Or(own.MetricQuery, all.MetricQuery))
	if signal.Query != "" {
		signal.Name, signal.Measure, signal.QueryIsLag = "metric", throttler.Query, lagQuery.MatchString(signal.Query)
	} else if signal.Max < 1 {
		// Freno reads whole seconds, so such a threshold lets anything under one through.
		c.warn("cluster %s: ThrottleThreshold is %v, and lag is measured in fractions of a second", name, signal.Max)
	}

	ignore := throttler.Ignore{
		Hosts:       orAll(own.IgnoreHosts, all.IgnoreHosts),
		Unreachable: all.IgnoreDialTCPErrors,
		Count:       cmp.Or(own.IgnoreHostsCount, all.IgnoreHostsCount),
		Above:       cmp.Or(own.IgnoreHostsThreshold, all.IgnoreHostsThreshold),
	}
	if port := cmp.Or(own.HTTPCheckPort, all.HTTPCheckPort); port > 0 {
		path := "/" + strings.TrimLeft(cmp.Or(own.HTTPCheckPath, all.HTTPCheckPath), "/")
		ignore.HTTPCheck = inventory.HTTPCheck{Port: port, Path: path}
	}
	return throttler.StoreOptions{
		Type: probe.MySQL, Signals: []throttler.Signal{signal}, Ignore: ignore,
		Groups: map[string]throttler.Group{group: c.group(name, own)},
		// Freno signs in to the listed hosts only, so its user may be let in nowhere else.
		SourceOptional: true,
	}
}

func (c *converter) group(name string, own cluster) throttler.Group {
	all := c.file.Stores.MySQL
	port := cmp.Or(own.Port, all.Port, 3306)
	user := c.inherit("User", own.User, all.User)
	g := throttler.Group{Login: &url.URL{
		Scheme: "mysql",
		Path:   "/information_schema", // as Freno does, and queries rely on it
		User:   url.UserPassword(user, c.inherit("Password", own.Password, all.Password)),
	}}
	if all.Collation != "" {
		g.Login.RawQuery = url.Values{"collation": {all.Collation}}.Encode()
	}

	haproxy, proxySQL, vitess := own.HAProxySettings, own.ProxySQLSettings, own.VitessSettings
	if haproxy.Host != "" && haproxy.Port > 0 {
		haproxy.Addresses = net.JoinHostPort(haproxy.Host, strconv.Itoa(haproxy.Port))
	}
	proxySQL.Addresses = orAll(proxySQL.Addresses, all.ProxySQLAddresses)
	switch {
	case haproxy.PoolName != "" && haproxy.Addresses != "":
		expand := func(v string) string { return c.inherit("Addresses", v, "") }
		addresses := strings.Split(variable.ReplaceAllStringFunc(haproxy.Addresses, expand), ",")
		g.Discover.HAProxy = &inventory.HAProxy{
			URLs: c.urls("http", addresses, 0), Pool: haproxy.PoolName, DefaultPort: port,
		}
	case proxySQL.HostgroupID > 0 && len(proxySQL.Addresses) > 0:
		g.Discover.ProxySQL = &inventory.ProxySQL{
			URLs: c.urls("mysql", proxySQL.Addresses, 6032), Hostgroup: proxySQL.HostgroupID,
			Settle: time.Duration(cmp.Or(proxySQL.IgnoreServerTTLSecs, 10)) * time.Second,
		}
		for _, u := range g.Discover.ProxySQL.URLs {
			u.Path = "/stats"
			user := c.inherit("ProxySQL's User", proxySQL.User, all.ProxySQLUser)
			u.User = url.UserPassword(user, c.inherit("ProxySQL's Password", proxySQL.Password, all.ProxySQLPassword))
		}
	case strings.TrimSpace(vitess.API) != "" && vitess.Keyspace != "":
		v := &inventory.Vitess{Keyspace: vitess.Keyspace, Shard: vitess.Shard}
		v.Timeout = time.Duration(vitess.TimeoutSecs) * time.Second
		v.URL, g.Discover.Vitess = c.urls("http", []string{vitess.API}, 0)[0], v
		for _, cell := range orAll(vitess.Cells, all.VitessCells) {
			cell = strings.TrimSpace(c.inherit("VitessCells", cell, ""))
			if cell != "" {
				v.Cells = append(v.Cells, cell)
			}
		}
	default:
		for _, u := range c.urls("mysql", own.StaticHostsSettings.Hosts, port) {
			u.User, u.Path, u.RawQuery = g.Login.User, g.Login.Path, g.Login.RawQuery
			g.Replicas = append(g.Replicas, u)
		}
		if len(g.Replicas) == 0 {
			c.warn("cluster %s has no hosts and no complete way to find them, so its checks are refused", name)
		}
	}
	return g
}

func orAll(own, all []string) []string {
	if len(own) > 0 {
		return own
	}
	return all
}

// urls parses addresses that may lack the scheme and, unless it is zero, the port.
func (c *converter) urls(scheme string, addresses []string, port int) []*url.URL {
	var urls []*url.URL
	for _, address := range addresses {
		address = strings.TrimSpace(address)
		if address == "" {
			continue
		}
		if !strings.Contains(address, "://") {
			address = scheme + "://" + address
		}
		u, err := url.Parse(address)
		if err != nil || u.Hostname() == "" {
			c.fail("%.100q is not a host or a URL", address[strings.LastIndexAny(address, "@/")+1:])
			u = new(url.URL)
		}
		if u.Port() == "" && port != 0 {
			u.Host = net.JoinHostPort(u.Hostname(), strconv.Itoa(port))
		}
		urls = append(urls, u)
	}
	return urls
}

var variable = regexp.MustCompile(`\$\{([^}]*)\}`)

// inherit returns the first value that is not empty, where one that holds ${NAME}
// stands for that variable. Freno takes a variable that is not set for empty;
// that is an error here, unless there is something to inherit.
func (c *converter) inherit(key string, values ...string) string {
	unset := ""
	for _, value := range values {
		if m := variable.FindStringSubmatch(value); m != nil {
			var ok bool
			value, ok = c.lookup(m[1])
			if !ok {
				unset = cmp.Or(unset, m[0])
			}
		}
		if value == "" {
			continue
		}
		if unset != "" {
			c.warn("the variable %s is not set, so %s is inherited", unset, key)
		}
		return value
	}
	if unset != "" {
		c.fail("%s needs the environment variable %s, which is not set", key, unset)
	}
	return ""
}
