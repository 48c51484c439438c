package testenv_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestClusterKeepsKeysThroughMovesAndFailovers(t *testing.T) {
	t.Parallel()
	c := testenv.StartCluster(t, testenv.RedisOptions{Password: "secret", TLS: testenv.NewCerts(t)})
	slot := c.Slot("{bar}")
	for i := range 4 {
		c.Primaries[c.Owner(slot)].Do("SET", fmt.Sprint("{bar}", i), "v")
	}
	c.MoveSlot(slot, 1, func() {
		if _, err := c.Primaries[0].Try("GET", "{bar}new"); err == nil || !strings.HasPrefix(err.Error(), "ASK") {
			t.Errorf("midway: %v", err)
		}
	})
	first := c.Primaries[1]
	c.Failover(1)
	c.Crash(1, nil)
	if got := c.Primaries[1].Do("DBSIZE").Text; got != "4" || c.Primaries[1] != first || len(c.Nodes()) != 5 {
		t.Errorf("%s keys on %s, %d nodes", got, c.Primaries[1].Addr, len(c.Nodes()))
	}
	if _, err := c.Primaries[2].Try("GET", "{bar}0"); err == nil || !strings.HasSuffix(err.Error(), first.Addr) {
		t.Errorf("another primary answers %v", err)
	}
}

func TestSentinelPromotesTheReplica(t *testing.T) {
	t.Parallel()
	s := testenv.StartSentinel(t, testenv.RedisOptions{Password: "secret", TLS: testenv.NewCerts(t)})
	s.Primary.Do("SET", "n", "1")
	s.Crash(nil)
	if got := s.Primary.Do("INCR", "n").Text; got != "2" || s.Replica.Running() {
		t.Errorf("n is %s; the old primary runs: %v", got, s.Replica.Running())
	}
}
