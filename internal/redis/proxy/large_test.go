package proxy_test

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestALargeReplyDelaysNoSmallOne(t *testing.T) {
	var relay *testenv.Relay
	r := newRigBehind(t, 1, func(t *testing.T, redis *testenv.Redis) string {
		relay = testenv.StartRelay(t, redis.Addr)
		return "redis://" + relay.Addr
	})
	value := strings.Repeat("v", 100_000)
	r.shards[0].Do("MSET", "found", value, "small", "s")
	reader, other := r.dial(), r.dial()
	reader.do("GET found", value)
	reader.do("SET stored "+value, "OK")
	other.do("GET small", "s")

	for _, read := range []struct{ command, reply string }{
		{"GET found", value}, {"GET stored", value}, {"MGET small found", "[s vvv*"}, {"GETEX found", value},
	} {
		relay.HoldReplyTo(strings.Fields(read.command)[0] + "\r\n")
		reader.send(read.command)
		testenv.Eventually(t, "the reply is held", func() error {
			return contains(fmt.Sprint(relay.Holding(testenv.ToClient)), "true")
		})
		other.stepwise("GET small; STRLEN found; SET small s", "s; 100000; OK")
		relay.Restore()
		reader.expect(read.reply)
	}
}

// The link for large replies is opened late, when Redis may no longer allow that.
func TestALargeReplyNeedsNoNewLink(t *testing.T) {
	for name, change := range map[string]string{
		"new password": "ACL SETUSER ann resetpass >other",
		"full":         "CONFIG SET maxclients 1",
	} {
		t.Run(name, func(t *testing.T) {
			r, value := newRig(t, 1), strings.Repeat("v", 100_000)
			c := r.dial()
			c.stepwise("ACL SETUSER ann on >secret +@all ~*; AUTH ann secret; SET big "+value, "OK; OK; OK")
			c.do(change, "OK")
			c.do("GET big; INCR n", value+"; 1")
			c.do("GET big", value)
		})
	}
}

// Buffers pass from links to clients and on to others, so a slip would mix up their bytes.
func TestRepliesOfEverySizeStayWhole(t *testing.T) {
	r := newRig(t, 2)
	var clients sync.WaitGroup
	for id := range 8 {
		c, random := r.dial(), rand.New(rand.NewPCG(1, uint64(id)))
		clients.Go(func() {
			for turn := range 25 {
				var sets, gets [][]string
				for i := range 1 + random.IntN(4) {
					key := fmt.Sprint(id, ":", i)
					value := strings.Repeat(fmt.Sprint(key, ":", turn, " "), 1<<random.IntN(16)+random.IntN(999))
					sets, gets = append(sets, []string{"SET", key, value}), append(gets, []string{"GET", key})
				}
				if err := c.Send(append(sets, gets...)...); err != nil {
					t.Error(err)
				}
				for i := range 2 * len(sets) {
					reply, err := c.Receive()
					if err != nil || i >= len(sets) && reply.Text != sets[i-len(sets)][2] {
						t.Errorf("client %d, turn %d: got %.40q, %v", id, turn, reply.Text, err)
						return
					}
				}
			}
		})
	}
	clients.Wait()
}
