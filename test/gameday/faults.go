package main

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// A fault is an incident to inject, with the right answer.
type fault struct {
	name    string
	kind    string
	culprit apiv1.Culprit
	prepare func(*rig)
	inject  func(*rig, *crew)
}

const (
	viralKey  = "t:" + culprit + ":likes"
	floodKeys = 100
)

func floodKey(i int) string { return fmt.Sprintf("t:%s:{segments}:%d", culprit, i) }

func faults() []fault {
	return []fault{{
		name: "viral-key", kind: apiv1.IncidentHotKey, culprit: apiv1.Culprit{Key: viralKey},
		prepare: func(r *rig) { r.bitmaps(viralKey) },
		inject:  func(r *rig, c *crew) { r.hammer(c, func() string { return viralKey }) },
	}, {
		name: "tenant-flood", kind: apiv1.IncidentFlood, culprit: apiv1.Culprit{Tenant: culprit},
		prepare: func(r *rig) {
			for i := range floodKeys {
				r.bitmaps(floodKey(i))
			}
		},
		inject: func(r *rig, c *crew) { r.hammer(c, func() string { return floodKey(rand.N(floodKeys)) }) },
	}, {
		name: "write-heavy", kind: apiv1.IncidentStore, culprit: apiv1.Culprit{Class: "ImportJob", Tenant: culprit},
		inject: func(r *rig, c *crew) { r.enqueue(c, "ImportJob", culprit, 19) },
	}, {
		// The jobs are no more than before, only slower.
		name: "bad-query", kind: apiv1.IncidentStore, culprit: apiv1.Culprit{Class: "ReportJob", Tenant: culprit},
		inject: func(r *rig, _ *crew) { r.raise(culprit) },
	}}
}

// bitmaps stores a value that is costly for Redis to count and cheap to answer
// about, so that Redis gives out before the clients do, even on a small machine.
func (r *rig) bitmaps(key string) {
	conn := testenv.DialRedis(r, r.nodes[0].Addr)
	defer conn.Close()
	reply, err := conn.Do("SET", key, strings.Repeat("x", 256<<10))
	must(r, err)
	if reply.IsError() {
		r.Fatalf("SET %s: %v", key, reply)
	}
}

// hammer asks for up to 20,000 counts a second.
func (r *rig) hammer(c *crew, key func() string) {
	for i := range 8 {
		c.pipeline(r.nodes[i%2].Addr, 20*time.Millisecond, func() [][]string {
			return repeat(50, func() []string { return []string{"BITCOUNT", key()} })
		}, nil)
	}
}
