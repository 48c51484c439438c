package config

import (
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/jobengine"
	"github.com/heatsink/heatsink/internal/jobengine/asynq"
	"github.com/heatsink/heatsink/internal/jobengine/celery"
	"github.com/heatsink/heatsink/internal/jobengine/sidekiq"
)

func withJobSystems(c *Config) error {
	c.UseJobSystems(map[string]jobengine.Opener{
		sidekiq.Name: sidekiq.Open, celery.Name: celery.Open, asynq.Name: asynq.Open,
	})
	return nil
}

func TestJobsSettings(t *testing.T) {
	cfg := mustParse(t, `
jobs:
  system: sidekiq
  listen: 127.0.0.1:6381
  redis: redis://127.0.0.1:7009
  tenant: {default: args.0, "Billing::ReportJob": cattr.tenant_id}
  tenant_weights: {acme: 3, 42: 0.5}
shells:
  buffer: {redis: "redis://127.0.0.1:7009/1"}
`, nil)
	if j := cfg.Jobs; j.MinPostpone != time.Minute || j.TenantWeights["42"] != 0.5 || j.Tenant["Billing::ReportJob"] != "cattr.tenant_id" || cfg.Shells["buffer"].Redis.IsZero() {
		t.Errorf("%+v", []any{cfg.Jobs, cfg.Shells})
	}
	mustParse(t, "redis: {shards: {a: 'h:1'}}\njobs: {quarantine: 'rediss://q'}\ntls: {redis: {server_name: q}}", nil)
	mustParse(t, "redis: {sentinel: {name: m, addrs: ['h:1']}}\njobs: {system: sidekiq}", nil)
}

func TestJobsMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"jobs: {system: celery, redis: 'h:1', tenant: {a.b: cattr.id}}":                "jobs.tenant.a.b: must be a path such as args.0, args.1.shop_id, kwargs",
		"jobs: {system: celery, redis: 'h:1', queues: ['']}":                           "jobs.queues: has a name that is empty",
		"jobs: {redis: 'h:1', queues: [a]}":                                            "jobs.queues: is not needed",
		"jobs: {system: rq, redis: 'h:1'}":                                             "jobs.system: must be sidekiq, celery or asynq",
		"jobs: {redis: 'h:1', tenant: {default: args.0}, tenant_weights: {42: 0}}":     "jobs.tenant_weights.42: must be from 0.001",
		"jobs: {redis: 'h:1', tenant_weights: {acme: 3}}":                              "jobs.tenant_weights: needs jobs.tenant",
		"jobs: {system: sidekiq}":                                                      "jobs.redis: is missing: give",
		"redis: {shards: {a: 'h:1', b: 'h:2'}}\njobs: {}":                              "cannot share several shards",
		"redis: {cluster: ['h:1']}\njobs: {}":                                          "or a cluster",
		"redis: {shards: {a: 'h:1'}}\njobs: {listen: '127.0.0.1:1'}":                   "jobs.listen needs the Redis",
		"jobs: {redis: 'h:1', listen: '127.0.0.1:8087'}":                               "jobs.listen: 127.0.0.1:8087 is already",
		"jobs: {redis: 'redis://h:1/3'}":                                               "set jobs.database to 3",
		"jobs: {redis: 'h:1', tenant: {default: 'args[0]'}}":                           "jobs.tenant.default: must be a path",
		"jobs: {redis: 'h:1', namespace: 'shop:'}":                                     "without its colon",
		"jobs: {redis: 'h:1', system: asynq, listen: '127.0.0.1:1'}":                   "only for jobs on the wire",
		"jobs: {redis: 'h:1', quarantine: 'redis://H:1/0'}":                            "jobs.quarantine: is the same server and database as the jobs' own",
		"jobs: {redis: 'h:1', quarantine: 'redis://h:2/x'}":                            "database's number",
		"redis: {shards: {a: 'h:1'}}\njobs: {}\nshells: {b: {redis: 'h:1'}}":           "shells.b.redis: is the same server",
		"jobs: {redis: 'h:1'}\nshells: {a: {redis: 'h:2'}, b: {redis: 'redis://h:2'}}": "as shells.a.redis",
		"shells: {b: {redis: 'http://h'}}":                                             "must start with redis://",
	} {
		if _, err := parseWith(text, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s\ngot %v, want only %q", text, err, want)
		}
	}
}
