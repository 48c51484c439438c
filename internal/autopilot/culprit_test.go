package autopilot

import (
	"fmt"
	"testing"

	"github.com/heatsink/heatsink/internal/apiv1"
)

const seeds = 10

func eachSeed(t *testing.T, name string, test func(*world)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		for seed := range uint64(seeds) {
			test(newWorld(t, seed, defaults()))
		}
	})
}

func TestTheCulpritIsHeldWithinTenSeconds(t *testing.T) {
	for name, c := range map[string]struct {
		inject  func(*world)
		culprit string
	}{
		"a small tenant's jobs multiply": {func(w *world) { w.flows[imports].rate = 40 }, "ImportJob jobs of tenant acme"},
		"a class that was never seen": {
			func(w *world) { w.flows[subject{"BackfillJob", "acme"}] = &flow{rate: 10, cost: 0.3} }, "BackfillJob jobs of tenant acme",
		},
		"as many jobs as ever become slow": {func(w *world) { w.flows[reports].seconds = 4 }, "ReportJob jobs of tenant acme"},
		"a class multiplies for many tenants": {func(w *world) {
			for i := range 300 {
				w.flows[subject{"ImportJob", fmt.Sprint(i)}] = &flow{rate: 0.2, cost: 0.05}
			}
		}, "all ImportJob jobs"},
		"a tenant's jobs multiply in many classes": {func(w *world) {
			for i := range 5 {
				w.flows[subject{fmt.Sprint("Job", i), "hooli"}] = &flow{rate: 20, cost: 0.03}
			}
		}, "all jobs of tenant hooli"},
		"a larger rise is in another store": {func(w *world) {
			w.flows[imports].rate, w.flows[subject{"MailJob", "hooli"}] = 60, &flow{rate: 150, store: "other"}
		}, "ImportJob jobs of tenant acme"},
		"a small tenant floods Redis":     {func(w *world) { w.tenants["acme"] = 8000 }, "tenant acme"},
		"the biggest tenant floods Redis": {func(w *world) { w.tenants["globex"] = 30_000 }, "tenant globex"},
	} {
		eachSeed(t, name, func(w *world) {
			c.inject(w)
			w.run(10)
			w.wantCulprit(0, c.culprit, true)
			w.wantActions(1)
		})
	}
}

func TestNobodyIsHeldWithoutStrongEvidence(t *testing.T) {
	for name, inject := range map[string]func(*world){
		"all traffic rises at once": func(w *world) { w.speed = 10 },
		"all traffic rises by degrees": func(w *world) {
			for ; w.speed < 8; w.speed *= 1.1 {
				w.run(1)
			}
		},
		"all traffic starts after an idle spell": func(w *world) {
			w.speed = 0
			w.run(memory)
			w.speed = 6
		},
		"lag comes from outside": func(w *world) { w.outside = 2 },
		"the store is slow for all": func(w *world) {
			for _, f := range w.flows {
				f.seconds += 0.1
			}
		},
		"jobs rise only after the lag": func(w *world) {
			w.outside = 2
			w.run(6)
			w.flows[reports].rate = 200
		},
		"jobs rose long before the lag": func(w *world) {
			w.flows[reports].rate = 200
			w.run(30)
			w.outside = 2
		},
		"a burst like it did no harm before": func(w *world) {
			w.flows[reports].rate = 200
			w.run(4)
			w.flows[reports].rate = 10
			w.run(120)
			w.flows[reports].rate, w.outside = 200, 2
		},
		"two rise together": func(w *world) { w.flows[imports].rate, w.flows[subject{"MailJob", "hooli"}] = 60, &flow{rate: 80} },
		"jobs wait for the lag": func(w *world) {
			w.outside = 2
			w.run(2)
			w.flows[reports].seconds = 1
		},
		"the node has only just started": func(w *world) {
			w.desk = newDesk(defaults())
			w.run(warmUp / 2)
			w.flows[imports].rate, w.tenants["acme"] = 60, 8000
		},
	} {
		eachSeed(t, name, func(w *world) {
			inject(w)
			w.run(30)
			w.wantActions(0)
			if _, ok := find(w.incidents, func(in apiv1.Incident) bool { return in.Kind == apiv1.IncidentStore }); !ok {
				w.t.Fatal("the store's trouble is no incident")
			}
		})
	}
}

func TestSomeSurgesAreNoIncident(t *testing.T) {
	for name, inject := range map[string]func(*world){
		"jobs that the store can bear":      func(w *world) { w.flows[reports].rate = 300 },
		"a tenant that has no shard's half": func(w *world) { w.tenants["acme"] = 2000 },
		"two seconds of flood": func(w *world) {
			w.tenants["acme"] = 50_000
			w.run(2)
			w.tenants["acme"] = 100
		},
		"keys of no tenant": func(w *world) { w.tenants[""] = 50_000 },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t, 1, defaults())
			inject(w)
			w.run(30)
			w.want()
		})
	}
}

func TestATenantThatOnlyTakesOthersPlaceIsNotCapped(t *testing.T) {
	w := newWorld(t, 1, defaults())
	w.tenants["acme"], w.tenants["globex"] = 3000, 100
	w.run(30)
	w.wantCulprit(0, "tenant acme", false)
	w.wantActions(0)
}

// The shard answers fewer requests than before, and the tenant stays under min_rate.
func TestCostlyCommandsAreAFloodThatTheShardsWaitJudges(t *testing.T) {
	saturate := func(w *world) {
		w.tenants, w.wait = map[string]float64{"acme": 600, "globex": 100, "initech": 10}, 0.5
		w.run(5)
	}
	eachSeed(t, "the cap helps", func(w *world) {
		saturate(w)
		w.wantCulprit(0, "tenant acme", true)
		w.wait = 0
		w.run(sustained)
		w.want(helped)
	})
	eachSeed(t, "the shard stays slow", func(w *world) {
		saturate(w)
		w.run(200)
		w.want("opened named suggested acted did_not_help undone")
	})
	eachSeed(t, "the shard is slow for all", func(w *world) {
		w.speed, w.wait = 0.3, 0.5
		w.run(30)
		w.speed, w.wait = 1, 0
		w.run(30)
		w.want()
	})
	eachSeed(t, "the same rise does no harm", func(w *world) {
		w.tenants = map[string]float64{"acme": 600, "globex": 100}
		w.run(30)
		w.want()
	})
}

// All traffic rises, and then its mix changes: the rise is in the baseline, though too briefly to move the mean far.
func TestAChangeOfMixSoonAfterAnEvenRiseIsNotCapped(t *testing.T) {
	for before := 3; before < 30; before++ {
		w := newWorld(t, uint64(before), defaults())
		w.tenants[""] += 10_000
		w.run(before)
		w.tenants[""], w.tenants["newcorp"] = w.tenants[""]-8000, 8000
		w.run(120)
		w.wantActions(0)
	}
}
