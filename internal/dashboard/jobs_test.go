package dashboard_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func handleJobs(t *testing.T, chromium, binary string) {
	queues := testenv.StartRedis(t)
	node := testenv.StartNode(t, binary, testenv.Settings{
		"jobs": testenv.Settings{"redis": queues.URL(), "tenant": testenv.Settings{"default": "args.0"}},
	})
	api := clientOf(t, node, "")
	conn := queues.Dial()
	enqueue := func(n int, class string, args ...any) {
		payloads := make([]string, n)
		for i := range payloads {
			payloads[i] = testenv.SidekiqJob("default", class, args...)
		}
		for some := range slices.Chunk(payloads, 1000) {
			must(t, conn.Enqueue("default", some...))
		}
	}
	enqueue(100, "Bulk", "1")
	enqueue(250, "Mail", "2")
	enqueue(200, "Report", "3")
	enqueue(29_900, "Bulk", "1")
	b := openBrowser(t, chromium, node.URL+"/#jobs")
	b.sees("#top-jobs", "\t30,000", "\t250", "\t200")
	queues.Do("DEL", "queue:default")

	t.Log("acting on the jobs that have no tenant")
	enqueue(15, "Sync")
	enqueue(500, "Sync", "acme")
	const none = `tr[id$="53796e63-"]` // Sync, and nothing
	b.press("#top-jobs " + none + " [data-intervene]")
	b.press(`#intervene [value="preview"]`)
	b.sees("#preview", "would match 15 jobs in the queues")
	b.snap("preview")
	b.press(`#intervene [value="create"]`)
	b.sees("#held", "\t15\t")
	b.sees("#top-jobs "+none, "Undo quarantine")
	b.press("#held [data-undo]")
	b.types(`#confirm [name="reason"]`, "too narrow\r")
	b.sees("#outcome", "Undone: the quarantine of class=Sync no-tenant.")
	b.press("#held [data-replay]")
	b.do(enter())
	b.sees("#outcome", "Replayed 15 jobs.")

	t.Log("replaying a whole rule, and stopping")
	rule, err := api.AddJobRule(t.Context(), heatsink.JobRule{Action: "quarantine", Class: "Sync"}, "", 0)
	must(t, err)
	b.sees("#held", "\t15\t", "\t500\t")
	_, err = api.Undo(t.Context(), rule.ID)
	must(t, err)
	b.press(`#held tr[id$="53796e63--false"] [data-replay]`)
	b.sees("#question", "Put 15 jobs back", "with no tenant")
	b.do(enter())
	b.sees("#outcome", "Replayed 15 jobs.")
	if got := queues.Do("LLEN", "queue:default").String(); got != "15" {
		t.Fatalf("%s jobs are queued", got)
	}
	for tenant := range 3 {
		enqueue(400, "Mail", strconv.Itoa(tenant))
	}
	rule, err = api.AddJobRule(t.Context(), heatsink.JobRule{Action: "quarantine", Class: "Mail"}, "", 0)
	must(t, err)
	b.sees("#top-jobs", "Mail")
	testenv.Eventually(t, "the mail is held", func() error {
		held, err := api.HeldJobs(t.Context(), heatsink.JobFilter{Rule: rule.ID})
		if held.Total != 1200 {
			return fmt.Errorf("%d are (%w)", held.Total, err)
		}
		return nil
	})
	_, err = api.Undo(t.Context(), rule.ID)
	must(t, err)
	b.sees("#held", "left 1,200 jobs in quarantine")
	b.press("#held p [data-replay]")
	b.fill("#pace input", "5")
	b.types(`#confirm [name="reason"]`, "the fix is out\r")
	b.sees("#notes", "dashboard is replaying", "of 1,200 jobs")
	b.sees("#held", "replaying")
	b.snap("replaying")
	if got := b.eval(`document.querySelectorAll("#held [data-replay]").length`); got != "1" {
		t.Errorf("%s replays are offered, and only that of the other rule should be", got)
	}
	b.press("#notes [data-stop]")
	b.sees("#outcome", "The replay was stopped by dashboard after", "The rest stay held")

	t.Log("making the queue fair")
	old := fmt.Sprintf(`{"class":"Old","args":["9"],"enqueued_at":%d}`, time.Now().Add(-2*time.Hour).Unix())
	must(t, conn.Enqueue("default", old))
	b.sees("#top-jobs", "Longest wait", "\t2h")
	b.press(`#top-jobs tr[id$="4f6c64-39"] [data-intervene]`) // Old, and 9
	b.eval(element("#intervene select") + `.value = "fair", ` + element("#intervene form") + `.dispatchEvent(new Event("input"))`)
	b.fill(`#intervene [name="queue"]`, "default")
	b.press(`#intervene [value="create"]`)
	b.sees("#outcome", "fair sharing of queue=default")

	t.Log("finding it all in the history")
	purged, err := api.PurgeJobs(t.Context(), heatsink.JobFilter{Class: "Sync"}, false, nil)
	if err != nil || purged.Done != 500 {
		t.Fatal(purged, err)
	}
	b.visit("history")
	b.sees("#history", "purged: held jobs of class Sync\t500", "the fix is out", "stopped by dashboard", "too narrow",
		"replayed: quarantined jobs of class Sync in queue default", "with no tenant\t15")
	b.snap("history")
}
