package proxytest

import (
	"fmt"
	"strconv"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestAReadSeesEveryAcknowledgedWrite(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		n, other, redis := startNode(t, b.settings), startNode(t, b.settings).dial(), b.home(2)
		two, three := n.dial(), n.dial()
		three.want("HELLO 3", "[server *")
		writers := []func(value string){
			func(value string) { redis.Do("SET", "{a}k", value) },
			func(value string) { other.want("SET {a}k "+value, "OK") },
			func(value string) { two.want(`EVAL 'return redis.call("SET", "{a}k", ARGV[1])' 1 {a} `+value, "OK") },
		}
		two.want("SET {a}k 0", "OK")
		for i := range 60 {
			reader, read, form := []*client{two, three}[i%2], "GET {a}k", "%d"
			if i%4 > 1 {
				read, form = "MGET {a}k {a}k", "[%[1]d %[1]d]"
			}
			reader.warm(redis, read, fmt.Sprintf(form, i))
			writers[i%3](strconv.Itoa(i + 1))
			reader.want(read, fmt.Sprintf(form, i+1))
		}
	})
}

// Nothing is written on the slot's old node, so it has no invalidation to send.
func TestACachedMissEndsWhenItsSlotBeginsToMove(t *testing.T) {
	t.Parallel()
	cluster := testenv.StartCluster(t)
	reader, writer := startNode(t, cluster.Settings()).dial(), startNode(t, cluster.Settings()).dial()
	slot := cluster.Slot("k")
	from := cluster.Owner(slot)
	reader.warm(cluster.Primaries[from], "GET k", "(nil)")
	cluster.MoveSlot(slot, (from+1)%3, func() {
		writer.want("SET k v", "OK")
		reader.want("GET k", "v")
	})
}

func TestOtherNodesFollowWhatRedisDoesNotReport(t *testing.T) {
	t.Parallel()
	t.Run("SWAPDB", func(t *testing.T) {
		t.Parallel()
		n, redis := startProxy(t)
		reader, other := n.dial(), startNode(t, testenv.Shards(redis.URL())).dial()
		other.want("SET k v", "OK")
		reader.warm(redis, "GET k", "v")
		other.want("SWAPDB 0 1", "OK")
		reader.want("GET k", "(nil)")

		reader.warm(redis, "GET k", "(nil)")
		other.send("MULTI", "SWAPDB 0 1", "EXEC")
		other.expect("OK", "QUEUED", "[OK]")
		reader.want("GET k", "v")
		other.want("KEYS *", "[k]")
	})
	for _, kind := range []string{threeShards, onCluster} {
		t.Run("ACL on "+kind, func(t *testing.T) {
			t.Parallel()
			b := startBackend(t, kind)
			reader, other := startNode(t, b.settings).dial(), startNode(t, b.settings).dial()
			other.want("ACL SETUSER app on >pw +@all ~*", "OK")
			reader.want("AUTH app pw", "OK")
			for i, tag := range tags {
				reader.warm(b.home(i), "GET "+tag, "(nil)")
			}
			other.want("ACL SETUSER app resetkeys", "OK")
			for _, tag := range tags {
				reader.want("GET "+tag, "(error) NOPERM*")
			}
		})
	}
}
