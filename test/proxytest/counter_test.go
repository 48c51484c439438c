package proxytest

import (
	"fmt"
	"math"
	"slices"
	"testing"
)

func TestCombinedIncrementsGiveEachCallerItsOwnTotal(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		n, redis := startNode(t, b.settings), b.home(2)
		increments := func() int { return redis.Calls("incr") + redis.Calls("incrby") + redis.Calls("hincrby") }
		for key, commands := range map[string][]string{
			"{a}plain":   {"INCR {a}plain"},
			"{a}field":   {"HINCRBY {a}field f 1"},
			"{a}limiter": {"INCR {a}limiter", "EXPIRE {a}limiter 5000"},
			"{a}multi":   {"MULTI", "INCR {a}multi", "EXPIRE {a}multi 5000", "EXEC"},
		} {
			before := increments()
			totals := countTogether(t, n, commands)
			slices.Sort(totals)
			for i, total := range totals {
				if total != i+1 {
					t.Fatalf("%s: the total %d came where %d belongs", key, total, i+1)
				}
			}
			if sent := increments() - before; sent > len(totals)/2 {
				t.Errorf("%s: %d of %d increments reached Redis", key, sent, len(totals))
			}
			if ttl := number(t, redis.Do("TTL", key)); (ttl > 4000) != (len(commands) > 1) {
				t.Errorf("%s: the TTL is %d", key, ttl)
			}
		}
	})
}

// countTogether has four clients pipeline commands that add one to a counter,
// and returns the totals that they are told.
func countTogether(t *testing.T, n *node, commands []string) (totals []int) {
	t.Helper()
	const depth = 16
	clients := []*client{n.dial(), n.dial(), n.dial(), n.dial()}
	for range 10 {
		for _, c := range clients {
			c.send(slices.Repeat(commands, depth)...)
		}
		for _, c := range clients {
			for i := range depth * len(commands) {
				reply, command := c.receive(), commands[i%len(commands)]
				if command == "EXEC" && len(reply.Elems) > 0 {
					totals = append(totals, number(t, reply.Elems[0]))
				} else if i%len(commands) == 0 && command != "MULTI" {
					totals = append(totals, number(t, reply))
				}
			}
			if own := totals[len(totals)-depth:]; !slices.IsSorted(own) {
				t.Fatalf("%q gave one client %v", commands, own)
			}
		}
	}
	return totals
}

func TestCombinedIncrementsAtTheEdges(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t)
	c := n.dial()
	const overflow = "(error) ERR increment or decrement would overflow"

	c.want(fmt.Sprint("SET n ", math.MaxInt64-2), "OK")
	c.send("INCR n", "INCRBY n 5", "INCR n", "INCR n", "DECR n", "GET n")
	c.expect(fmt.Sprint(math.MaxInt64-1), overflow, fmt.Sprint(math.MaxInt64), overflow, fmt.Sprint(math.MaxInt64-1), fmt.Sprint(math.MaxInt64-1))

	c.want("DEL n", "1")
	c.send("INCR n", "DECR n", "INCRBY n +1", "INCRBY n 01", "EXISTS n")
	c.expect("1", "0", anError, anError, "1")

	redis.Do("CONFIG", "SET", "maxmemory", "1")
	c.send("INCR n", "INCR n", "INCR n", "GET n")
	c.expect("(error) OOM*", "(error) OOM*", "(error) OOM*", "0")
}

func TestIncrementsAreAnsweredOnlyAfterRedisHasThem(t *testing.T) {
	t.Parallel()
	n, redis := startProxy(t, impatient)
	c := n.dial()
	c.until("SET n 0", "OK")
	redis.Freeze()
	c.send("INCR n", "INCR n", "INCR n")
	c.expect(anError, anError, anError)
}
