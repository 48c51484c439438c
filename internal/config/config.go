// Package config reads a node's configuration: strict YAML with ${VAR}, in
// which every mistake is reported with its line and key.
//
// A section is a struct with yaml tags. It may have the methods
//
//	setDefaults()        called before its keys are read
//	check(p *problems)   called once the whole file and the flags are in
//
// A field tagged reload:"live" takes effect on SIGHUP; others need a restart.
package config

import (
	"log/slog"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/jobengine"
)

// Config is everything that a node is told. Once loaded, it is not changed.
type Config struct {
	Listen      Addr                  `yaml:"listen"`
	Advertise   Addr                  `yaml:"advertise"`
	MaxClients  int                   `yaml:"max_clients"`
	HTTP        Addr                  `yaml:"http"`
	HTTPHosts   []string              `yaml:"http_hosts" reload:"live"`
	Token       Secret                `yaml:"token"      reload:"live"`
	Tokens      map[string]NamedToken `yaml:"tokens" reload:"live"`
	Data        string                `yaml:"data"`
	Node        string                `yaml:"node"`
	Etcd        []URL                 `yaml:"etcd"`
	EtcdPrefix  string                `yaml:"etcd_prefix"`
	EtcdCompact bool                  `yaml:"etcd_compact"`
	TLS         TLS                   `yaml:"tls"`
	Log         Log                   `yaml:"log"`
	Drain       Drain                 `yaml:"drain"      reload:"live"`
	Redis       *Redis                `yaml:"redis"`
	Hot         Hot                   `yaml:"hot"        reload:"live"`
	Tenants     Tenants               `yaml:"tenants"`
	HAProxy     *HAProxy              `yaml:"haproxy"`

	Autopilot string    `yaml:"autopilot" reload:"live"`
	Incidents Incidents `yaml:"incidents" reload:"live"`

	Stores map[string]Store `yaml:"stores" reload:"live"`
	Freno  Freno            `yaml:"freno"`
	Jobs   *Jobs            `yaml:"jobs"`
	Shells map[string]Shell `yaml:"shells"`

	// FrenoFile is the contents of --freno-config, and FrenoStores are the names of its clusters.
	FrenoFile   []byte
	FrenoStores []string

	lines      map[string]int // of each key that the file gave
	jobSystems map[string]jobengine.Opener
}

func (c *Config) setDefaults() {
	c.Listen, c.HTTP, c.Data = "127.0.0.1:6380", "127.0.0.1:8087", "./heatsink-data"
	c.EtcdPrefix, c.EtcdCompact = "/heatsink", true
	c.Autopilot = apiv1.AutopilotSuggest
}

// Given reports whether the file has a key, such as "http" or "hot.mode".
func (c *Config) Given(key string) bool { return c.lines[key] > 0 }

func (c *Config) check(p *problems) {
	c.checkTokens(p)
	if c.Redis != nil && c.Listen == c.HTTP && !strings.HasSuffix(string(c.HTTP), ":0") {
		p.add("http", "%s is also the listen address; the two need different ports", c.HTTP)
	}
	for key, addr := range map[string]Addr{"http": c.HTTP, "advertise": c.Advertise} {
		if path, _ := addr.Socket(); path != "" {
			p.add(key, "must be HOST:PORT, and not a Unix socket")
		}
	}
	for i, host := range c.HTTPHosts {
		if strings.ContainsAny(host, "/:* ") {
			p.add(item("http_hosts", i), "must be a bare host name, such as heatsink.internal")
		}
	}
	if p.given("max_clients") && c.MaxClients <= 0 {
		p.add("max_clients", "must be above zero")
	}
	if c.Data == "" {
		p.add("data", "must name a directory")
	}
	if c.Node != "" {
		p.checkName("node", c.Node)
	}
	c.checkEtcd(p)
	c.checkStoreNames(p)
	c.checkJobs(p)
	p.oneOf("autopilot", c.Autopilot, apiv1.AutopilotSuggest, apiv1.AutopilotAct, apiv1.AutopilotOff)
	if c.Redis != nil && c.TLS.Redis != nil && !c.Redis.usesTLS() && !c.jobsUseTLS() {
		p.add("tls.redis", "has no effect, because no Redis URL starts with rediss://")
	}
}

func (c *Config) checkEtcd(p *problems) {
	for i, u := range c.Etcd {
		key := item("etcd", i)
		switch {
		case p.failed(key) || p.failed(item("etcd", 0)):
		case u.Scheme() != "http" && u.Scheme() != "https":
			p.add(key, "must start with http:// or https://")
		case u.Scheme() != c.Etcd[0].Scheme():
			p.add(key, "mixes http and https; all members must use the same")
		case u.Scheme() == "http" && c.TLS.Etcd != nil:
			p.add(key, "must start with https://, since tls.etcd is set")
		}
	}
	if strings.Trim(c.EtcdPrefix, "/") == "" {
		p.add("etcd_prefix", "must name a prefix, such as /heatsink")
	}
}

// Log says what goes to stderr.
type Log struct {
	Level  slog.Level `yaml:"level" reload:"live"`
	Format string     `yaml:"format"`
}

func (l *Log) setDefaults() { l.Format = "text" }

func (l *Log) check(p *problems) { p.oneOf("format", l.Format, "text", "json") }

// Drain says how a node stops.
type Drain struct {
	// Delay is how long the node goes on accepting clients after /readyz turns false.
	Delay time.Duration `yaml:"delay"`
	// Timeout bounds the wait for requests in flight after that.
	Timeout time.Duration `yaml:"timeout"`
}

func (d *Drain) setDefaults() { d.Timeout = 10 * time.Second }

func (d *Drain) check(p *problems) { p.positive("timeout", d.Timeout) }
