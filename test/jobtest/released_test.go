package jobtest

import (
	"os"
	"slices"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestARollingUpgradeKeepsRulesAndHeldJobs(t *testing.T) {
	program := testenv.Released(t)
	t.Parallel()
	etcd := []string{testenv.StartEtcd(t, nil).URL}
	shared := &rig{Journal: testenv.NewJournal(t), t: t, redis: testenv.StartRedis(t), system: wire}
	old := shared.beside(program, settings{"etcd": etcd, "node": "old"})
	slow := old.rule(rule{Action: "limit", Tenant: "a", Rate: 10.0 / 3600})
	stop := old.rule(rule{Action: "quarantine", Tenant: "b"})
	a, b, c := batch("a", 600), batch("b", 200), batch("c", 1000)
	old.push(slices.Concat(a[:300], b[:100])...)
	old.awaitHeld(filter{}, 399)

	next := shared.beside(must(os.Executable()), settings{"etcd": etcd, "node": "new"})
	next.awaitRules(slow, stop)
	for _, r := range []*rig{old, next} {
		r.sidekiq(testenv.SidekiqOptions{})
	}
	next.push(slices.Concat(a[300:], c[:500], b[100:])...)
	old.push(c[500:]...)
	shared.awaitOnce("c", 1000)
	shared.awaitOnce("a", 1)
	for _, r := range []*rig{old, next} {
		r.awaitHeld(filter{}, 799)
	}

	faster := next.rule(rule{Action: "limit", Tenant: "a", Rate: 50})
	shared.Await("a", 100)
	old.undo(stop)
	next.awaitRules(faster)
	equal(t, "the released node's exit status", old.node.Stop(syscall.SIGTERM), 0)
	next.undo(faster)
	next.heatsink("jobs", "replay")
	shared.awaitOnce("a", 600)
	shared.awaitOnce("b", 200)
}
