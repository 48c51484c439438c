package fleet

import (
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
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
	east, west := NewApps(store, "east"), NewApps(store, "west")
	now := time.Now()
	check := func(errs ...error) {
		t.Helper()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
	}
	// A load balancer has sent both nodes a report of the instance "roaming".
	check(east.Add(now, appReport("roaming", 2, 20, "viral")), west.Add(now, appReport("roaming", 1, 4000, "viral")),
		west.Add(now, appReport("settled", 1, 300, "viral")), east.Share(t.Context(), now), west.Share(t.Context(), now))
	for _, node := range []*Apps{east, west} {
		apps, err := node.Top(now, "", 10)
		if err != nil || len(apps) != 1 || apps[0].Instances != 2 || apps[0].Total.Requests != 320 || apps[0].Keys[0].Reads != 320 {
			t.Errorf("%s: got %+v, %v", node.id, apps, err)
		}
	}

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
		check(west.Add(now, appReport(fmt.Sprint(i), 1, 1, keys...)))
	}
	check(west.Share(t.Context(), now))
	if apps, err := east.Top(now, "", 10); err != nil || apps[0].Total.Requests != 520 || apps[0].Keys[0].Reads != 520 {
		t.Errorf("got %+v, %v", apps, err)
	}
	if record, err := west.table.Get("west"); err != nil || len(record.Value) > sharedAppBytes {
		t.Errorf("passed on %d bytes: %v", len(record.Value), err)
	}

	if apps, err := east.Top(time.Now().Add(2*MaxAge), "", 10); err != nil || len(apps) != 0 {
		t.Errorf("old reports count: %+v, %v", apps, err)
	}
}

func TestANodeHoldsOnlySoManyReports(t *testing.T) {
	long := make([]string, apiv1.MaxAppKeys)
	for i := range long {
		long[i] = strings.Repeat("k", 1024)
	}
	for name, keys := range map[string][]string{"sources": nil, "bytes": long} {
		apps, now := NewApps(openState(t, state.Options{}), "node"), time.Now()
		taken := 0
		for taken <= maxAppSources && apps.Add(now, appReport(fmt.Sprint(taken), 1, 1, keys...)) == nil {
			taken++
		}
		if taken < 1000 || taken > maxAppSources || taken*len(keys)*1024 > maxAppBytes {
			t.Errorf("%s: took %d reports", name, taken)
		}
		if err := apps.Add(now, appReport("0", 2, 1, keys...)); err != nil {
			t.Errorf("%s: a known instance was refused: %v", name, err)
		}
		if err := errors.Join(apps.Share(t.Context(), now.Add(2*MaxAge)), apps.Add(now, appReport("new", 1, 1, keys...))); err != nil {
			t.Errorf("%s: old reports left no room: %v", name, err)
		}
	}
}
