package server

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestPackagesReportToTop(t *testing.T) {
	t.Parallel()
	n, ctx := startTestNode(t, "token: a-token-for-this-test"), t.Context()
	const viral = "viral\xff\x1b"
	long := strings.Repeat("\x00", 2000)
	var shields []*shield.Shield[int]
	for range 2 { // as from two processes
		s, err := shield.New(func(context.Context, string) (int, error) { return 1, nil }, shield.Options{Name: "links", Threshold: 1, Report: n.client()})
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		shields = append(shields, s)
	}
	fleet, err := shard.NewFleet(ctx, map[string]int{"main": 0}, shard.FleetOptions{Name: "orders", Report: n.client()})
	if err != nil {
		t.Fatal(err)
	}
	defer fleet.Close()

	testenv.Eventually(t, "the reports", func() error {
		for range 50 {
			_, _ = shields[0].Get(ctx, viral)
			_, _ = shields[1].Get(ctx, viral)
		}
		_, _ = shields[0].Get(ctx, long)
		_, _ = fleet.Read(ctx, "acme", "")
		top, err := n.client().Top(ctx, heatsink.TopOptions{})
		if err != nil || len(top.Apps) != 2 || len(top.Apps[0].Keys) != 2 || len(top.Apps[1].Keys) != 1 {
			return fmt.Errorf("got %+v, %w", top, err)
		}
		links, orders := top.Apps[0], top.Apps[1]
		got := []any{links.Kind, links.Name, links.Instances, links.Keys[0].Key, links.Keys[0].Hot, links.Keys[0].Saved > 0.5*links.Total.Requests,
			links.Keys[1].Truncated, orders.Kind, orders.Name, orders.Keys[0].Key, orders.Keys[0].Shard}
		if want := []any{"shield", "links", 2, `viral\xff\x1b`, true, true, true, "shard", "orders", "acme", "main"}; !slices.Equal(got, want) {
			return fmt.Errorf("got %v, want %v", got, want)
		}
		return nil
	})
}

func TestBadReportsAreRefused(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, "")
	const rates = `"reads_per_second":%s,"writes_per_second":0,"bytes_per_second":0,"saved_per_second":0`
	report := func(reads, more string) string {
		return fmt.Sprintf(`{"instance":"i","sequence":1,"sources":[{"kind":"k","name":"n","total":{`+rates+`}%s}]}`, reads, more)
	}
	key := fmt.Sprintf(`{"key":"k",`+rates+`}`, "1")
	for body, want := range map[string]int{
		report("1", ""): http.StatusNoContent,
		report("1", `,"from_a_later_version":true`): http.StatusNoContent,
		report("-1", ""):    http.StatusUnprocessableEntity,
		report("1e308", ""): http.StatusUnprocessableEntity,
		report("1", `,"keys":[`+strings.Repeat(key+",", 20)+key+`]`): http.StatusUnprocessableEntity,
		"{": http.StatusBadRequest,
	} {
		if got := n.request("POST /v1/reports", body, "Content-Type", "application/json"); got.status != want {
			t.Errorf("%.200s: got %d %s, want %d", body, got.status, got.body, want)
		}
	}
}
