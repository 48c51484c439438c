package main

import (
	_ "embed"
	"path/filepath"
	"slices"

	"github.com/heatsink/heatsink/test/testenv"
)

//go:embed tasks.py
var celeryTasks string

// onCelery plays a scenario with Celery and Django in place of Sidekiq.
func onCelery(all []scenario, name string) scenario {
	s := all[slices.IndexFunc(all, func(s scenario) bool { return s.name == name })]
	return scenario{"celery/" + s.name, func(t testenv.T, p plan) bool {
		p.celery, p.record = true, ""
		return s.play(t, p)
	}}
}

func (r *rig) startCelery(addr, database string) {
	recipe, err := filepath.Abs("examples/django")
	must(r, err)
	testenv.StartCelery(r, testenv.CeleryOptions{
		Redis: "redis://" + addr, Concurrency: threads, Journal: r.journal, Setup: celeryTasks,
		Env: []string{"DATABASE_URL=" + database, "FLAGS=" + r.flags, "RECIPE=" + recipe},
	})
}

// job returns a new job of the rig's system, and the key of the queue.
func (r *rig) job(class, tenant, label string) (key, payload string) {
	if r.celery {
		return "celery", testenv.CeleryTask("celery", class, tenant, label)
	}
	return "queue:default", testenv.SidekiqJob("default", class, tenant, label)
}
