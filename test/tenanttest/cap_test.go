package tenanttest

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

// traffic is one client that writes a key, about 2,000 times a second if it may.
type traffic struct {
	admitted, refused atomic.Int64
	stop              func()
}

func send(t *testing.T, n *testenv.Node, key string) *traffic {
	const depth = 20
	conn, tr, quit := testenv.DialRedis(t, n.Addr), new(traffic), make(chan struct{})
	var running sync.WaitGroup
	tr.stop = sync.OnceFunc(func() { close(quit); running.Wait() })
	t.Cleanup(tr.stop)
	running.Go(func() {
		for tick := time.Tick(10 * time.Millisecond); ; {
			select {
			case <-tick:
			case <-quit:
				return
			}
			_ = conn.Send(slices.Repeat([][]string{{"INCR", key}}, depth)...) // Receive fails too
			for range depth {
				switch reply, err := conn.Receive(); {
				case err == nil && !reply.IsError():
					tr.admitted.Add(1)
				case strings.HasPrefix(reply.Text, `CAPPED heatsink: tenant "acme" is over its cap of 100 requests a second`):
					tr.refused.Add(1)
				default:
					t.Errorf("INCR %s: %v, %v", key, reply, err)
					return
				}
			}
		}
	})
	return tr
}

// admits waits for two seconds over which the clients together are admitted at a rate within the bounds.
func admits(t *testing.T, least, most float64, clients ...*traffic) {
	t.Helper()
	total := func() (n int64) {
		for _, c := range clients {
			n += c.admitted.Load()
		}
		return n
	}
	testenv.Eventually(t, fmt.Sprint("a rate from ", least, " to ", most), func() error {
		start, before := time.Now(), total()
		time.Sleep(2 * time.Second)
		if rate := float64(total()-before) / time.Since(start).Seconds(); rate < least || rate > most {
			return fmt.Errorf("it is %.0f", rate)
		}
		return nil
	})
}

func TestACapHoldsThroughARollingUpgrade(t *testing.T) {
	released := testenv.Released(t)
	t.Parallel()
	config := settings{
		"redis":   settings{"shards": settings{"a": testenv.StartRedis(t).URL()}, "timeout": "1m"},
		"tenants": settings{"key": "t:<tenant>:*"}, "etcd": []string{testenv.StartEtcd(t, nil).URL},
	}
	old, current := testenv.StartNode(t, released, config), testenv.StartNode(t, program(t, "heatsink"), config)
	run(t, current, "tenant cap acme --rate 100/s", 0)
	viaOld, viaCurrent := send(t, old, "t:acme:1"), send(t, current, "t:acme:2")
	admits(t, 40, 60, viaOld)
	admits(t, 40, 60, viaCurrent)
	run(t, old, "top --once", 0, "later Heatsink")
	run(t, current, "top --once", 0, "earlier Heatsink")
	const leads = "heatsink_autopilot_leader"
	if leaders := old.Metric(leads) + current.Metric(leads); leaders != 1 {
		t.Errorf("%v nodes lead", leaders)
	}

	viaOld.stop()
	admits(t, 80, 120, viaCurrent)
	old.Kill()
	testenv.Eventually(t, "the figures to be whole, and the lead to pass", func() error {
		list, err := clientOf(t, current.URL).Tenants(t.Context(), heatsink.TenantOptions{})
		if err == nil && (list.Partial != "" || current.Metric(leads) != 1) {
			return fmt.Errorf("%+v", list)
		}
		return err
	})
}

func TestTwoNodesSeeAndCapATenant(t *testing.T) {
	t.Parallel()
	a, b, etcd := testenv.StartRedis(t), testenv.StartRedis(t), testenv.StartEtcd(t, nil)
	relay := testenv.StartRelay(t, etcd.Addr)
	node := func(etcd string) *testenv.Node {
		return testenv.StartNode(t, program(t, "heatsink"), settings{
			"redis":   settings{"shards": settings{"a": a.URL(), "b": b.URL()}, "timeout": "1m"},
			"tenants": settings{"key": "t:<tenant>:*"}, "etcd": []string{etcd},
		})
	}
	one, two := node(etcd.URL), node("http://"+relay.Addr)

	run(t, one, "tenant list", 0, "No key like t:<tenant>:* was read")
	run(t, one, "tenant cap acme --rate 100", 2, "must be a rate")
	run(t, one, "tenant cap acme:eu --rate 100/s", 1, `a name ends at the first ":"`)
	run(t, one, "tenant cap acm* --rate 1/h", 0, "check the name")

	// The tag {a} is on shard b, and {b} on a.
	viaOne, viaTwo, neighbour := send(t, one, "t:acme:{a}1"), send(t, two, "t:acme:{a}2"), send(t, two, "t:acme2:{b}")
	testenv.Eventually(t, "both nodes' load in the ranking", func() error {
		list, err := clientOf(t, one.URL).Tenants(t.Context(), heatsink.TenantOptions{})
		if rows := list.Tenants; err != nil || len(rows) != 3 || rows[0].Tenant != "acme" || rows[0].Share < 0.6 || rows[0].Share > 0.75 || rows[0].Bytes == 0 {
			return fmt.Errorf("%+v, %w", list, err)
		}
		return lacks(run(t, one, "top --once", 0)+run(t, one, "tenant list", 0), "b 100% - acme", "a 100% - acme2", "TENANT REQ/S BYTES/S")
	})

	id := strings.Fields(run(t, two, "tenant cap acme --rate 100/s --reason flooding", 0))[0]
	run(t, one, "active", 0, id, "cap acme", "100/s")
	admits(t, 80, 120, viaOne, viaTwo)
	testenv.Eventually(t, "refusals in the list", func() error { return lacks(run(t, one, "tenant list", 0), "100/s, refusing") })
	if metrics := one.Get("/metrics"); one.Metric("heatsink_tenant_refused_total") == 0 || strings.Contains(metrics, "acme") {
		t.Errorf("metrics:\n%s", metrics)
	}

	t.Log("a node that has all the traffic gets nearly all the cap")
	viaOne.stop()
	admits(t, 80, 120, viaTwo)

	t.Log("a node that is cut off from etcd keeps to an even share")
	relay.Refuse()
	admits(t, 40, 60, viaTwo)
	relay.Restore()

	run(t, one, "undo "+id, 0)
	admits(t, 150, 1e6, viaTwo)
	viaTwo.stop()
	neighbour.stop()
	if neighbour.refused.Load() > 0 || viaOne.refused.Load() == 0 {
		t.Errorf("the neighbour was refused %d times, and the tenant %d", neighbour.refused.Load(), viaOne.refused.Load())
	}
	for key, tr := range map[string]*traffic{"t:acme:{a}1": viaOne, "t:acme:{a}2": viaTwo} {
		if got := b.Do("GET", key).Text; got != strconv.FormatInt(tr.admitted.Load(), 10) {
			t.Errorf("%s is %s after %d acknowledged increments", key, got, tr.admitted.Load())
		}
	}
}
