package proxytest

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/heatsink/heatsink/test/testenv"
)

const megabyte = 1 << 20

// flood writes request up to times times, and stops early once the node has
// taken nothing for a while or has hung up.
func flood(c *client, request []byte, times int) {
	for range times {
		_ = c.SetWriteDeadline(time.Now().Add(time.Second))
		if _, err := c.Write(request); err != nil {
			return
		}
	}
}

// awaitSteadyHeap fails if the node holds more than limit before its heap stops growing.
func awaitSteadyHeap(t *testing.T, n *node, limit int) {
	t.Helper()
	for last, steady := 0, 0; steady < 3; {
		heap := n.liveHeap()
		if heap > limit {
			t.Fatalf("the node holds %d MB", heap/megabyte)
		}
		if steady++; heap > last+megabyte {
			steady = 0
		}
		last = heap
		time.Sleep(100 * time.Millisecond)
	}
}

func awaitSmallHeap(t *testing.T, n *node, limit int) {
	t.Helper()
	testenv.Eventually(t, "memory to fall", func() error {
		if heap := n.liveHeap(); heap > limit {
			return fmt.Errorf("the node holds %d MB", heap/megabyte)
		}
		return nil
	})
}

func TestClientThatNeverReads(t *testing.T) {
	t.Parallel()
	for name, threshold := range map[string]string{"cold": "1000000/s", "hot": "1/m"} {
		t.Run(name, func(t *testing.T) {
			n, redis := startProxy(t, settings{"hot.threshold": threshold})
			redis.Do("SET", "large", strings.Repeat("x", megabyte))
			deaf, other, idle := n.dial(), n.dial(), n.liveHeap()

			flood(deaf, bytes.Repeat(testenv.AppendCommand(nil, "GET", "large"), 1000), 2)
			other.want("INCR n", "1")
			awaitSteadyHeap(t, n, idle+300*megabyte)
			other.want("INCR n", "2")

			must(t, deaf.Close())
			awaitSmallHeap(t, n, idle+16*megabyte)
		})
	}
}

func TestWritesStreamedAtAPausedShard(t *testing.T) {
	t.Parallel()
	b := startBackend(t, threeShards)
	n := startNode(t, b.settings)
	writer, other := n.dial(), n.dial()
	writer.want("SET {b}k 0", "OK")
	idle := n.liveHeap()

	b.home(0).Freeze()
	flood(writer, testenv.AppendCommand(nil, "SET", "{b}k", strings.Repeat("x", 64<<10)), 16_000)
	other.want("INCR {c}n", "1")
	awaitSteadyHeap(t, n, idle+100*megabyte)

	must(t, writer.Close())
	b.home(0).Resume()
	other.want("INCR {b}n", "1")
	awaitSmallHeap(t, n, idle+16*megabyte)
}

func TestAnnouncedSizesCostNothing(t *testing.T) {
	t.Parallel()
	n, _ := startProxy(t)
	idle := n.liveHeap()
	for range 10 {
		flood(n.dial(), []byte("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$500000000\r\nx"), 1)
		flood(n.dial(), []byte("*1000000\r\n$4\r\nMGET\r\n"), 1)
	}
	n.dial().want("GET k", "(nil)")
	awaitSteadyHeap(t, n, idle+16*megabyte)
}

func TestCacheIsBoundedByBytes(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, settings{"hot.cache_size": "2MB"})
	c, idle := n.dial(), n.liveHeap()
	c.want("SET large "+strings.Repeat("x", 128<<10), "OK")
	c.warm(redis, "GETRANGE large 0 -1", "xxx*")
	for i := range 160 { // 20 MB of different replies
		c.want(fmt.Sprintf("GETRANGE large %d -1", i), "xxx*")
	}
	awaitSmallHeap(t, n, idle+10*megabyte)
}
