package deploy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/go-sql-driver/mysql"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/test/testenv"
)

func TestAlertsFireWhenTheyShould(t *testing.T) {
	run(t, ".", nil, "promtool", "check", "rules", "--lint-fatal", "alerts.yml")
	run(t, "testdata", nil, "promtool", "test", "rules", "alerts_test.yml")
}

// startBusyNode starts a node with every feature on, under cache, job and SQL traffic.
func startBusyNode(t *testing.T) (node *testenv.Node, replica *testenv.Redis) {
	primary, db := testenv.StartRedis(t), testenv.StartMariaDB(t, testenv.MySQLOptions{}).Primary
	replica = testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	node = testenv.StartNode(t, testenv.BuildHeatsink(t), settings{
		"redis":   testenv.Shards(primary.URL()),
		"jobs":    settings{"tenant": settings{"default": "args.0"}},
		"tenants": settings{"key": "t:<tenant>:*"},
		"stores": settings{
			"cache": settings{"type": "redis", "primary": primary.URL(), "replicas": []string{replica.URL()}},
			"main":  settings{"type": "mysql", "primary": db.URL},
		},
	})
	api, err := heatsink.NewClient(node.URL, heatsink.Options{})
	if err == nil {
		_, err = api.Intervene(t.Context(), heatsink.InterventionRequest{Kind: "pin", Target: "hot"})
	}
	if err != nil {
		t.Fatal(err)
	}

	var load sync.WaitGroup
	t.Cleanup(load.Wait)
	conn := testenv.DialRedis(t, node.Addr)
	load.Go(func() {
		for tick := time.Tick(20 * time.Millisecond); t.Context().Err() == nil; <-tick {
			_, _ = conn.Do("GET", "hot")
			_ = conn.Enqueue("default", testenv.SidekiqJob("default", "ReportJob", "acme"))
			_, _ = conn.Do("INCR", "queues") // an error
		}
	})
	load.Go(func() {
		for t.Context().Err() == nil {
			_, _ = db.DB.ExecContext(context.Background(), "/*job='ReportJob'*/ SELECT SLEEP(0.5)")
		}
	})
	return node, replica
}

// hasData says why a query gives no number.
func hasData(p *testenv.Prometheus, query string) error {
	var reply struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	body := p.Get("/api/v1/query?query=" + url.QueryEscape(query))
	if err := json.Unmarshal([]byte(body), &reply); err != nil {
		return err
	}
	for _, series := range reply.Data.Result {
		if series.Value[1] != "NaN" {
			return nil
		}
	}
	return errors.New("no data for " + query)
}

func TestEveryPanelAndAlertHasDataInPrometheus(t *testing.T) {
	t.Parallel()
	alerts, _ := filepath.Abs("alerts.yml")
	node, replica := startBusyNode(t)
	prometheus := testenv.StartPrometheus(t, strings.TrimPrefix(node.URL, "http://"), alerts)

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("grafana.json")
	if err := errors.Join(err, json.Unmarshal(text, &dashboard)); err != nil {
		t.Fatal(err)
	}
	var queries []string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.ReplaceAll(target.Expr, "$__rate_interval", "1m"))
		}
	}
	// A quiet alert has no data, so each series that it selects must.
	selector := regexp.MustCompile(`\b(heatsink_\w+|up)\b(\{.*?\})?`)
	testenv.Eventually(t, "every alert to be evaluated", func() error {
		var reply struct {
			Data struct {
				Groups []struct {
					Rules []struct{ Query, Health string }
				}
			}
		}
		if err := json.Unmarshal([]byte(prometheus.Get("/api/v1/rules")), &reply); err != nil {
			return err
		}
		for _, rule := range reply.Data.Groups[0].Rules {
			if rule.Health != "ok" {
				return fmt.Errorf("%s is %s", rule.Query, rule.Health)
			}
			queries = append(queries, selector.FindAllString(rule.Query, -1)...)
		}
		return nil
	})
	if len(queries) < 40 {
		t.Fatalf("found only %d queries", len(queries))
	}
	for _, query := range queries {
		testenv.Eventually(t, "data", func() error { return hasData(prometheus, query) })
	}

	replica.Kill()
	testenv.Eventually(t, "an alert", func() error {
		return hasData(prometheus, `ALERTS{alertname="HeatsinkSignalUnknown", store="cache"}`)
	})
}
