package config

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
)

// DefaultJobSystem is the value of jobs.system that is assumed.
const DefaultJobSystem = "sidekiq"

// UseJobSystems gives the values of jobs.system, each of which then checks its own settings.
// Call it from Load's adjust.
func (c *Config) UseJobSystems(systems map[string]jobengine.Opener) { c.jobSystems = systems }

// Jobs says where background jobs are, and how to read them.
type Jobs struct {
	System string `yaml:"system"`
	Listen Addr   `yaml:"listen"`
	// Redis is zero if jobs share the key proxy's.
	Redis         URL                `yaml:"redis"`
	Database      int                `yaml:"database"`
	Namespace     string             `yaml:"namespace"`
	Queues        []string           `yaml:"queues"`
	Tenant        map[string]string  `yaml:"tenant"      reload:"live"`
	TenantWeights map[string]float64 `yaml:"tenant_weights" reload:"live"`
	Quarantine    URL                `yaml:"quarantine"`
	MinPostpone   time.Duration      `yaml:"min_postpone"`
	// Timeout is 0 for none.
	Timeout time.Duration `yaml:"timeout"`
}

func (j *Jobs) setDefaults() {
	j.System, j.MinPostpone = DefaultJobSystem, time.Minute
}

func (j *Jobs) check(p *problems) {
	p.positive("min_postpone", j.MinPostpone)
	if db, ok := database(j.Redis); ok && db != 0 {
		p.add("redis", "must not name a database: "+
			"set jobs.database to %d, and keep /%[1]d in the URL that apps use", db)
	}
	p.checkRedisURL("redis", j.Redis)
	p.checkDatabaseURL("quarantine", j.Quarantine)
	if j.Listen != "" && j.Redis.IsZero() {
		p.add("redis", "is missing: jobs.listen needs the Redis to stand in front of")
	}
	for tenant, weight := range j.TenantWeights {
		if !(weight >= 0.001 && weight <= 1000) {
			p.add(join("tenant_weights", tenant), "must be from 0.001 to 1000; a tenant that is not listed has 1")
		}
	}
	if len(j.TenantWeights) > 0 && len(j.Tenant) == 0 {
		p.add("tenant_weights", "needs jobs.tenant, which says where a job names its tenant")
	}
	if j.Database < 0 {
		p.add("database", "must not be below zero")
	}
	if strings.HasSuffix(j.Namespace, ":") {
		p.add("namespace", "is written without its colon")
	}
}

// checkJobSystem opens the system, which connects to nothing.
func (c *Config) checkJobSystem(p *problems) {
	j := c.Jobs
	names := slices.Sorted(maps.Keys(c.jobSystems))
	slices.Reverse(names) // The default comes first.
	p.oneOf("jobs.system", j.System, names...)
	open := c.jobSystems[j.System]
	if open == nil {
		return
	}
	system, err := open(jobengine.Settings{TenantPaths: j.Tenant, Queues: j.Queues})
	for _, mistake := range jobengine.SettingErrors(err) {
		p.add(join("jobs", mistake.Key), "%s", mistake.Problem)
	}
	clients, ok := system.(jobengine.ClientSystem)
	if !ok {
		return
	}
	clients.Close()
	if j.Redis.IsZero() {
		p.add("jobs.redis", "is missing: give the Redis that %s uses", j.System)
	}
	for _, key := range []string{"jobs.listen", "jobs.namespace", "jobs.queues", "jobs.tenant"} {
		if p.given(key) {
			p.add(key, "is only for jobs on the wire; %s is controlled through its middleware", j.System)
		}
	}
}

// checkJobs checks what job control needs of other sections.
func (c *Config) checkJobs(p *problems) {
	c.checkShells(p)
	j := c.Jobs
	if j != nil && c.jobSystems != nil {
		c.checkJobSystem(p)
	}
	if j == nil || p.failed("jobs.redis") || p.failed("redis") {
		return
	}
	source := j.Redis
	switch {
	case !source.IsZero():
	case c.Redis == nil:
		p.add("jobs.redis", "is missing: give the jobs' Redis, and jobs.listen for the app to connect to")
	case len(c.Redis.Standalone()) > 1 || len(c.Redis.Cluster) > 0:
		p.add("jobs.redis", "is missing: jobs need one Redis, and so cannot share several shards or a cluster")
	default:
		for _, only := range c.Redis.Shards {
			source = only
		}
	}
	if !strings.HasSuffix(string(j.Listen), ":0") && (j.Listen == c.HTTP || c.Redis != nil && j.Listen == c.Listen) {
		p.add("jobs.listen", "%s is already the node's listen or http address", j.Listen)
	}

	// A job that is moved to where it came from would be moved for ever.
	type place struct {
		addr string
		db   int
	}
	owners := map[place]string{{redisAddr(source), j.Database}: "the jobs' own Redis"}
	urls := c.jobDestinations()
	for _, key := range slices.Sorted(maps.Keys(urls)) {
		db, _ := database(urls[key])
		at := place{redisAddr(urls[key]), db}
		if other, taken := owners[at]; taken {
			p.add(key, "is the same server and database as %s", other)
		}
		owners[at] = cmp.Or(owners[at], key)
	}
}

// jobDestinations returns the other servers that jobs go to, by their keys.
func (c *Config) jobDestinations() map[string]URL {
	urls := map[string]URL{"jobs.quarantine": c.Jobs.Quarantine}
	for name, shell := range c.Shells {
		urls[join("shells", name)+".redis"] = shell.Redis
	}
	maps.DeleteFunc(urls, func(_ string, u URL) bool { return u.IsZero() })
	return urls
}

func (c *Config) jobsUseTLS() bool {
	return c.Jobs != nil &&
		(isRediss(c.Jobs.Redis) || slices.ContainsFunc(slices.Collect(maps.Values(c.jobDestinations())), isRediss))
}

// checkDatabaseURL is checkRedisURL for a server that only Heatsink connects to, and so may name a database.
func (p *problems) checkDatabaseURL(key string, u URL) {
	if _, ok := database(u); !ok {
		p.add(key, "must end with the port, or with a database's number such as /1")
	}
	server := u.Parsed()
	server.Path = ""
	p.checkRedisURL(key, URL{Secret(server.String())})
}

func database(u URL) (int, bool) {
	n, err := strconv.ParseUint(cmp.Or(strings.Trim(u.Parsed().Path, "/"), "0"), 10, 31)
	return int(n), err == nil
}
