package deploy

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestAlertsFireWhenTheyShould(t *testing.T) {
	run(t, ".", nil, "promtool", "check", "rules", "--lint-fatal", "alerts.yml")
	run(t, "testdata", nil, "promtool", "test", "rules", "alerts_test.yml")
}

func TestAlertsNameMetricsThatANodeHas(t *testing.T) {
	rules, err := os.ReadFile("alerts.yml")
	if err != nil {
		t.Fatal(err)
	}
	primary := testenv.StartRedis(t)
	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: primary})
	node := testenv.StartNode(t, testenv.BuildHeatsink(t), testenv.Settings{
		"redis":  testenv.Shards(primary.URL()),
		"jobs":   testenv.Settings{"system": "sidekiq"},
		"stores": testenv.Settings{"main": testenv.Settings{"type": "redis", "primary": primary.URL(), "replicas": []string{replica.URL()}}},
	})
	testenv.Eventually(t, "every metric to show", func() error {
		metrics := node.Get("/metrics")
		for _, name := range regexp.MustCompile(`heatsink_\w+`).FindAllString(string(rules), -1) {
			if !strings.Contains(metrics, "# TYPE "+name+" ") {
				return fmt.Errorf("there is no %s", name)
			}
		}
		return nil
	})
}
