package server

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/test/testenv"
)

func redisYAML(t *testing.T, section testenv.Settings) string {
	t.Helper()
	section["timeout"] = "1m"
	text, err := json.Marshal(testenv.Settings{"redis": section})
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

func TestShardsOfACluster(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, redisYAML(t, testenv.StartCluster(t).Settings()))
	list, err := n.client().Shards(t.Context())
	if err != nil || list.Backend != "cluster" || len(list.Shards) != 3 {
		t.Fatalf("%+v, %v", list, err)
	}
	if a, b, c := list.Shards[0].Slots, list.Shards[1].Slots, list.Shards[2].Slots; a+b+c != shard.Slots || min(a, b, c) == 0 {
		t.Errorf("slots: %d, %d and %d", a, b, c)
	}
}

func TestShardBehindSentinel(t *testing.T) {
	t.Parallel()
	sentinel := testenv.StartSentinel(t, testenv.RedisOptions{Password: "hunter2"})
	yaml := redisYAML(t, sentinel.Settings())
	list, err := startTestNode(t, yaml).client().Shards(t.Context())
	wantText(t, fmt.Sprint(list, err), "sentinel", sentinel.Name+" "+sentinel.Primary.Addr+" 16384 true")

	_, err = tryTestNode(t, t.TempDir(), strings.Replace(yaml, `"name":"`, `"name":"not-`, 1))
	wantText(t, err, `no master named "not-`)
}

func TestDeadShardIsShown(t *testing.T) {
	t.Parallel()
	dead := testenv.StartRedis(t)
	n := startTestNode(t, shardsYAML("a", testenv.StartRedis(t).URL(), "b", dead.URL()))
	conn := testenv.DialRedis(t, n.RedisAddr())
	dead.Kill()
	testenv.Eventually(t, "the notice", func() error {
		_, _ = conn.Do("GET", "foo")
		if notices := fmt.Sprint(n.top().Nodes[0].Notices); !strings.Contains(notices, "shard b at "+dead.Addr+" is down") {
			return fmt.Errorf("notices: %s", notices)
		}
		return nil
	})
	wantText(t, n.request("GET /metrics", "").body, `heatsink_shard_up{shard="a"} 1`, `heatsink_shard_up{shard="b"} 0`)
	wantText(t, n.request("GET /readyz", "").body, "ready")
}

func TestNodeWithoutAProxySaysSo(t *testing.T) {
	t.Parallel()
	n := startTestNode(t, "")
	_, err := n.client().Shards(t.Context())
	wantText(t, err, "runs no Redis proxy")
}
