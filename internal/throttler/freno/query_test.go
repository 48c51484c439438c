package freno

import (
	"fmt"
	"log/slog"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/internal/throttler"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAMetricQueryRunsInTheInformationSchema(t *testing.T) {
	db := testenv.StartMariaDB(t, testenv.MySQLOptions{})
	db.AddUser("freno", "PROCESS ON *.*")
	config, err := ParseConfig(fmt.Appendf(nil, `{"Stores": {"MySQL": {
		"User": "freno", "Password": "secret", "ThrottleThreshold": 1000000,
		"MetricQuery": "select count from innodb_metrics where name = 'trx_rseg_history_len'",
		"Clusters": {"main": {"StaticHostsSettings": {"Hosts": [%q]}}}}}}`, db.Primary.Addr), nil)
	if err != nil {
		t.Fatal(err)
	}
	if login := config.Stores["main"].Groups[group].Login; login.Path != "/information_schema" {
		t.Errorf("hosts that are found sign in to %q", login.Path)
	}
	th := throttler.New(slog.New(slog.DiscardHandler))
	apply, err := th.Configure(config.Stores)
	if err != nil {
		t.Fatal(err)
	}
	apply()
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() { th.Run(t.Context()) })
	testenv.Eventually(t, "a check to pass", func() error {
		if v, _ := th.Check(throttler.Request{App: "test", Store: "main"}); v.Outcome != throttler.OK {
			return fmt.Errorf("refused: %s", v.Reason())
		}
		return nil
	})
}
