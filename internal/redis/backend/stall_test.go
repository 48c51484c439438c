package backend

import (
	"context"
	"slices"
	"testing"

	"pgregory.net/rapid"
)

// Whoever leaves, the others' requests stay queued, and a client's own stay or go together.
func TestUnwantedRequestsLeaveTheQueue(t *testing.T) {
	merges := []Merge{{}, {Kind: MergeRead}, {Kind: MergeAdd, Hash: 1, Key: []byte("n"), Delta: 1}}
	rapid.Check(t, func(t *rapid.T) {
		var out outgoing
		var clients [][]*Request
		for _, leaves := range rapid.SliceOfN(rapid.Bool(), 1, 8).Draw(t, "clients") {
			ctx, leave := context.WithCancel(context.Background())
			defer leave()
			var requests []*Request
			for _, m := range rapid.SliceOfN(rapid.SampledFrom(merges), 1, 4).Draw(t, "requests") {
				requests = append(requests, &Request{Merge: m, Wanted: ctx})
			}
			out.add(requests)
			clients = append(clients, requests)
			if leaves {
				leave()
			}
		}
		before := len(out.slots)
		dropped, slots := out.dropUnwanted()
		if len(out.slots) != before-slots {
			t.Fatalf("%d slots less %d are %d", before, slots, len(out.slots))
		}
		var queued, summed []*Request
		for _, s := range out.slots {
			var sum int64
			s.each(func(r *Request) {
				queued, sum = append(queued, r), sum+r.Merge.Delta
				if s.shared() && r.Merge.Kind == MergeAdd {
					summed = append(summed, r)
				}
			})
			if sum != s.delta {
				t.Fatalf("a slot adds %d for members that add %d", s.delta, sum)
			}
		}
		for i, requests := range clients {
			inSum := slices.ContainsFunc(requests, func(r *Request) bool { return slices.Contains(summed, r) })
			stays := requests[0].wanted() || inSum
			for _, r := range requests {
				if slices.Contains(queued, r) != stays || slices.Contains(dropped, r) == stays {
					t.Fatalf("client %d stays: %v, but one of its requests does otherwise", i, stays)
				}
			}
		}
	})
}
