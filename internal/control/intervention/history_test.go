package intervention

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAFloodPushesOutOnlyItsOwnEntries(t *testing.T) {
	r := start(t)
	create(t, r, "pin", "a", 0)
	for _, actor := range []string{apiv1.AutopilotActor, "deploy-bot"} {
		for range MaxHistory/25 + 2 {
			burst := slices.Repeat([]apiv1.Event{{At: time.Now(), Actor: actor}}, 25)
			if err := r.store.Commit(t.Context(), r.history.add(burst...)...); err != nil {
				t.Fatal(err)
			}
		}
	}
	if all := r.History(); len(all) != 2*MaxHistory || all[len(all)-1].Actor != "ana" {
		t.Errorf("%d entries, of which the oldest is %+v", len(all), all[len(all)-1])
	}
}

func TestSearchFiltersAndPages(t *testing.T) {
	r := start(t)
	pin := create(t, r, "pin", "acme", 0)
	r.Record(t.Context(), apiv1.Event{Action: apiv1.ActionPurged, Actor: "Bo", Target: "jobs of ACME", Count: 7})
	r.Record(t.Context(), apiv1.Event{Action: apiv1.ActionCancelled, Actor: apiv1.AutopilotActor})
	if _, err := r.End(t.Context(), Ending{ID: pin.ID, Actor: "bo", Reason: "it cooled"}); err != nil {
		t.Fatal(err)
	}
	for q, want := range map[apiv1.HistoryQuery]string{
		{}:                           "[undone cancelled purged created]",
		{Limit: 1}:                   "[undone cancelled purged created]",
		{People: true, Limit: 2}:     "[undone purged created]",
		{Actor: "bo"}:                "[undone purged]",
		{Text: " acme", Kind: "pin"}: "[undone created]",
		{Text: "cooled"}:             "[undone]",
		{Action: "purged"}:           "[purged]",
		{Since: r.History()[1].At}:   "[undone cancelled]",
	} {
		var got []string
		for more := true; more; more = q.Before != "" {
			page := r.Search(q)
			for _, e := range page.Events {
				got = append(got, e.Action)
			}
			if q.Limit > 0 && len(page.Events) > q.Limit {
				t.Errorf("%+v: a page of %d", q, len(page.Events))
			}
			q.Before = page.Next
		}
		if fmt.Sprint(got) != want {
			t.Errorf("%+v: got %v, want %s", q, got, want)
		}
	}
}

func TestAnActWhileEtcdIsAwayIsRecordedOnce(t *testing.T) {
	etcd := testenv.StartEtcd(t, nil)
	r := start(t, etcd.URL)
	create(t, r, "pin", "a", 0)
	etcd.Freeze()
	for _, action := range []string{apiv1.ActionPurged, apiv1.ActionReplayed} {
		r.Record(t.Context(), apiv1.Event{Action: action, Actor: "bo"})
	}
	etcd.Resume()
	testenv.Eventually(t, "the history", func() error {
		if all := r.History(); len(all) != 3 || len(r.unrecorded) > 0 || all[0].Action != apiv1.ActionReplayed {
			return fmt.Errorf("got %+v", all)
		}
		return nil
	})
}
