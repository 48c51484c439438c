package dashboard_test

import (
	"context"
	"testing"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestALockIsSeenAndEndedOnTheQueriesPage(t *testing.T) {
	t.Parallel()
	chromium, db := testenv.Binary(t, "chromium"), testenv.StartPostgres(t).Primary
	node := testenv.StartNode(t, testenv.BuildHeatsink(t), testenv.Settings{
		"stores": testenv.Settings{"main": testenv.Settings{"primary": db.URL}},
	})
	db.Exec("CREATE TABLE orders AS SELECT '' AS note")
	holder, err := db.DB.Begin()
	if err == nil {
		_, err = holder.Exec("/*job='Sync',tenant='%3Cb%3E'*/ UPDATE orders SET note = 'a'")
	}
	if err != nil {
		t.Fatal(err)
	}
	done := make(chan error, 2)
	for _, statement := range []string{"/*job='Order'*/ UPDATE orders SET note = 'b'", "/*job='Report'*/ SELECT pg_sleep(600)"} {
		go func() {
			_, err := db.DB.ExecContext(context.Background(), statement)
			done <- err
		}()
	}

	b := openBrowser(t, chromium, node.URL)
	b.visit("queries")
	b.sees("#sql-locks", "Sync for tenant <b>", "blocks 1", "Order")
	b.sees("#sql-load .legend", "Sync", "Report")
	b.sees("#sql-load path.layer1")
	b.snap("queries")
	b.press(`#sql-load a[href$="by=tenant"]`)
	b.sees("#sql-load .legend", "tenant <b>", "no tenant")

	b.press("#sql-locks button")
	b.types(`#intervene [name="after"]`, "200ms\r")
	b.sees("#preview", "idle in transaction, would be stopped")
	b.press(`#intervene [value="create"]`)
	if err := <-done; err != nil {
		t.Errorf("the order failed, or the report was cancelled: %v", err)
	}
	b.sees("#sql-locks", "Nobody")
	b.sees("#sql-rules", `job="Sync"`, "Undo")

	t.Log("a row fills in its query, which a rule on loops cannot have")
	b.press(`#sql-top tr[id^="query-5265706f7274-"] button`) // Report
	b.types(`#intervene [name="loops"]`, " ")
	b.types(`#intervene [name="after"]`, "200ms\r")
	b.sees("#preview", "would be stopped")
	b.press(`#intervene [value="create"]`)
	b.sees("#sql-rules", `job="Report" loops`)
}
