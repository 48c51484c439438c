package keys

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/internal/control/fleet"
	"github.com/heatsink/heatsink/internal/control/state"
	"github.com/heatsink/heatsink/test/testenv"
)

func appReport(instance string, sequence uint64, reads float64, keys ...string) apiv1.AppReport {
	source := apiv1.AppSource{Kind: "shield", Name: "links", Total: apiv1.AppRates{Reads: reads}}
	for _, key := range keys {
		source.Keys = append(source.Keys, apiv1.AppKey{Key: key, AppRates: apiv1.AppRates{Reads: reads}})
	}
	return apiv1.AppReport{Instance: instance, Sequence: sequence, Sources: []apiv1.AppSource{source}}
}

func openState(t *testing.T, opts state.Options) *state.Store {
	opts.Dir = t.TempDir()
	store, err := state.Open(t.Context(), opts)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = store.Close() })
	return store
}

func TestAppsAreSummedOverNodes(t *testing.T) {
	store := openState(t, state.Options{Etcd: state.EtcdOptions{Endpoints: []string{testenv.StartEtcd(t, nil).URL}}})
	east, west := newApps(store, "east"), newApps(store, "west")
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { east.board.Run(t.Context()) })
	running.Go(func() { west.board.Run(t.Context()) })
	now := time.Now().Add(time.Hour) // so that no slow machine makes the reports old
	await := func(node *apps, instances int, reads float64) {
		t.Helper()
		testenv.Eventually(t, "the sum", func() error {
			got, err := node.top(t.Context(), now, "", 10)
			if err == nil && (len(got) != 1 || got[0].Instances != instances || got[0].Total.Requests != reads || got[0].Keys[0].Reads != reads) {
				return fmt.Errorf("got %.300v", fmt.Sprint(got))
			}
			return err
		})
	}
	check := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	// A load balancer has sent both nodes a report of the instance "roaming".
	check(east.add(now, appReport("roaming", 2, 20, "viral")), west.add(now, appReport("roaming", 1, 4000, "viral")),
		west.add(now, appReport("settled", 1, 300, "viral")))
	await(east, 2, 320)
	await(west, 2, 320)

	// More than etcd takes: the totals and the first keys still arrive.
	for i := range 200 {
		keys := []string{"viral"}
		for range 19 {
			var key strings.Builder
			for range 10 {
				key.WriteString(rand.Text())
			}
			keys = append(keys, key.String())
		}
		check(west.add(now, appReport(fmt.Sprint(i), 1, 1, keys...)))
	}
	await(east, 202, 520)
	shared, _ := west.shared()
	if packed, err := json.Marshal(fleet.Packed[[]heard]{Value: shared}); err != nil || len(packed) > sharedAppBytes {
		t.Errorf("passed on %d bytes: %v", len(packed), err)
	}

	east.own(now.Add(2 * fleet.MaxAge))
	west.own(now.Add(2 * fleet.MaxAge))
	testenv.Eventually(t, "old reports to go", func() error {
		if got, _ := east.top(t.Context(), now, "", 10); len(got) > 0 {
			return errors.New("they count")
		}
		return nil
	})
}

func TestANodeHoldsOnlySoManyReports(t *testing.T) {
	long := make([]string, apiv1.MaxAppKeys)
	for i := range long {
		long[i] = strings.Repeat("k", 1024)
	}
	for name, keys := range map[string][]string{"sources": nil, "bytes": long} {
		apps, now := newApps(openState(t, state.Options{}), "node"), time.Now()
		taken := 0
		for taken <= maxAppSources && apps.add(now, appReport(fmt.Sprint(taken), 1, 1, keys...)) == nil {
			taken++
		}
		if taken < 1000 || taken > maxAppSources || taken*len(keys)*1024 > maxAppBytes {
			t.Errorf("%s: took %d reports", name, taken)
		}
		if err := apps.add(now, appReport("0", 2, 1, keys...)); err != nil {
			t.Errorf("%s: a known instance was refused: %v", name, err)
		}
		apps.own(now.Add(2 * fleet.MaxAge))
		if err := apps.add(now, appReport("new", 1, 1, keys...)); err != nil {
			t.Errorf("%s: old reports left no room: %v", name, err)
		}
	}
}
