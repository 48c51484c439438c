//go:build !race

package hotkey_test

import (
	"bytes"
	"io"
	"net"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
	"github.com/heatsink/heatsink/test/testenv"
)

// The race detector makes sync.Pool forget, hence the build constraint.
func TestTheRequestPathDoesNotAllocate(t *testing.T) {
	r := &rig{t: t, redis: testenv.StartRedis(t)}
	r.start(r.redis.URL(), pinned("hot", "n"))
	r.dial().do("MSET hot v cold v n 1000000000", "OK")
	r.dial().warm("GET hot", "v")
	conn, err := net.Dial("tcp", r.addr)
	r.check(err)
	defer conn.Close()

	get := func(key string) []byte { return resp.Command("GET", key) }
	const value = len("$1\r\nv\r\n")
	for name, work := range map[string]struct {
		request []byte
		reply   int
	}{
		"passing through": {get("cold"), value},
		"writing":         {resp.Command("SET", "cold", "v"), len(resp.OK)},
		"from the cache":  {get("hot"), value},
		"both":            {append(get("cold"), get("hot")...), 2 * value},
		"inside MGET":     {resp.Command("MGET", "cold", "hot"), len("*2\r\n") + 2*value},
		"combining":       {resp.Command("INCR", "n"), len(":1000000000\r\n")},
	} {
		requests, replies := bytes.Repeat(work.request, 8), make([]byte, 8*work.reply)
		allocs := testing.AllocsPerRun(500, func() {
			_, err := conn.Write(requests)
			r.check(err)
			_, err = io.ReadFull(conn, replies)
			r.check(err)
		})
		if allocs != 0 {
			t.Errorf("%s: %v allocations a batch", name, allocs)
		}
	}
}
