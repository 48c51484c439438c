package proxytest

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"

	"github.com/heatsink/heatsink/test/testenv"
)

// The callers are spread over two nodes and, where one server has all keys, Redis itself.
func TestLinearizableWhileLinksAreCut(t *testing.T) {
	t.Parallel()
	n, relay, redis := startRelayed(t)
	other, h := startNode(t, testenv.Shards("redis://"+relay.Addr)), &history{undeclared: true}
	traffic := h.record(t, n.Addr, other.Addr, n.Addr, other.Addr, redis.Addr)
	for i := range 12 {
		traffic.await(150)
		switch i % 3 {
		case 0:
			relay.Cut()
		case 1:
			relay.DropReplyTo("INCRBY")
		case 2:
			killLinks(redis)
		}
	}
	traffic.await(150)
	h.check(t, traffic, porcupine.Ok)

	reads, increments, failures := h.count()
	served := min(n.Metric(cachedReads), other.Metric(cachedReads))
	if served == 0 || redis.Calls("incrby") >= increments || failures == 0 {
		t.Errorf("caching, combining or cuts had no effect: of %d reads and %d increments, %d failed; Redis ran\n%v",
			reads, increments, failures, redis.Do("INFO", "commandstats"))
	}
}

const cachedReads = `heatsink_hot_saved_total{by="cached"}`

// killLinks has Redis close the nodes' connections, and spares the callers'.
func killLinks(redis *testenv.Redis) {
	for line := range strings.Lines(redis.Do("CLIENT", "LIST").Text) {
		if !strings.Contains(line, " name=caller ") {
			redis.Do("CLIENT", "KILL", "ID", strings.TrimPrefix(strings.Fields(line)[0], "id="))
		}
	}
}

func TestLinearizableOnEveryBackend(t *testing.T) {
	t.Parallel()
	onEveryBackend(t, func(t *testing.T, b backend) {
		h := &history{undeclared: b.cluster == nil} // Such a script would split a key over two nodes of a Cluster.
		nodes := []*node{startNode(t, b.settings), startNode(t, b.settings)}
		addrs := []string{nodes[0].Addr, nodes[1].Addr}
		if !b.sharded() && b.sentinel == nil {
			addrs = append(addrs, b.home(0).Addr)
		}
		traffic := h.record(t, addrs...)
		traffic.await(600)
		disturb(b, traffic, func(crash func()) { crash() })
		await(t, "service to resume", func() bool {
			_, _, before := h.count()
			traffic.await(200)
			_, _, after := h.count()
			return after == before
		})
		h.check(t, traffic, porcupine.Ok)
		if nodes[0].Metric(cachedReads)+nodes[1].Metric(cachedReads) == 0 {
			t.Error("no read was answered from the cache")
		}
	})
}

// One node's callers only read, and it hears from Redis late, or is told of no write at all.
// Keys under hot.stale then lag, and the checker must say so.
func TestLinearizableWhileInvalidationsAreLate(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		tracking string
		policy   settings
		want     porcupine.CheckResult
	}{
		"late":                         {"+client|tracking", nil, porcupine.Ok},
		"forbidden":                    {"-client|tracking", nil, porcupine.Ok},
		"control: late and stale":      {"+client|tracking", allStale, porcupine.Illegal},
		"control: forbidden and stale": {"-client|tracking", allStale, porcupine.Illegal},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			n, relay, redis := startRelayed(t, c.policy)
			redis.Do("ACL", "SETUSER", "default", c.tracking)
			other, h := startNode(t, testenv.Shards(redis.URL()), c.policy), &history{undeclared: true,
				readersOn: n.Addr}
			traffic := h.record(t, n.Addr, other.Addr, n.Addr, other.Addr, redis.Addr)
			for range 30 {
				traffic.paused(func() { warmAll(t, n.Addr) })
				relay.HoldOpen(testenv.ToClient)
				traffic.await(20)
				relay.Restore()
				traffic.await(20)
			}
			h.check(t, traffic, c.want)
		})
	}
}

// warmAll gives a node the chance to cache the callers' keys.
func warmAll(t *testing.T, addr string) {
	t.Helper()
	c := dial(t, addr)
	defer c.Close()
	for _, tag := range slices.Repeat(tags[:], 3) {
		c.do("GET " + tag)
	}
}

const callers = 5

// An operation is one command's effect on one key, which holds a number. A
// missing key counts as 0.
type operation struct {
	key     string
	kind    string // get, set or add
	operand int
	result  int  // of get and add
	failed  bool // so it may or may not have happened,
	notRun  bool // unless the error promised that it did not

	caller, turn int // a caller's operations take effect in turn
}

type register struct {
	value int
	turns [callers]int
}

var registers = porcupine.NondeterministicModel{
	Partition: func(all []porcupine.Operation) (parts [][]porcupine.Operation) {
		for _, tag := range tags {
			parts = append(parts, slices.DeleteFunc(slices.Clone(all), func(o porcupine.Operation) bool {
				return o.Input.(operation).key != tag
			}))
		}
		return parts
	},
	Init: func() []any { return []any{register{}} },
	Step: func(state, input, _ any) []any {
		r, op := state.(register), input.(operation)
		switch op.kind {
		case "set":
			r.value = op.operand
		case "add":
			r.value += op.operand
		}
		if op.failed {
			return []any{state, r}
		}
		if op.turn < r.turns[op.caller] || op.kind != "set" && op.result != r.value {
			return nil
		}
		r.turns[op.caller] = op.turn
		return []any{r}
	},
}

type history struct {
	undeclared bool   // some writes are by a script that does not declare the key
	readersOn  string // an address whose callers only read

	mu         sync.Mutex
	operations []porcupine.Operation
}

// record has callers pipeline random commands, spread over addrs.
func (h *history) record(t *testing.T, addrs ...string) *traffic {
	t.Helper()
	var steps []func() error
	start := time.Now()
	for id := range callers {
		addr, random := addrs[id%len(addrs)], rand.New(rand.NewPCG(*seed, uint64(id)))
		c := &caller{id: id, conn: dial(t, addr), onlyReads: addr == h.readersOn, random: random, history: h,
			start: start}
		c.conn.do("CLIENT SETNAME caller") // Some tests forbid it.
		if id == 0 {                       // The two protocols do not share links or cache entries.
			c.conn.want("HELLO 3", "[server *")
		}
		steps = append(steps, c.step)
	}
	return startTraffic(t, steps...)
}

func (h *history) count() (reads, increments, failures int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, o := range h.operations {
		switch op := o.Input.(operation); {
		case op.failed:
			failures++
		case op.kind == "get":
			reads++
		case op.kind == "add":
			increments++
		}
	}
	return reads, increments, failures
}

func (h *history) check(t *testing.T, traffic *traffic, want porcupine.CheckResult) {
	t.Helper()
	traffic.stop()
	var checked []porcupine.Operation
	for _, o := range h.operations {
		if op := o.Input.(operation); !op.failed {
			checked = append(checked, o)
		} else if op.kind != "get" && !op.notRun {
			o.Return = h.nextWrite(op.key, o.Return)
			checked = append(checked, o)
		}
	}
	got := porcupine.CheckOperationsTimeout(registers.ToModel(), checked, 3*testenv.Patience)
	if got != want {
		t.Errorf("with -seed %d, a history of %d operations is %s, want %s", *seed, len(checked), got, want)
	}
}

// nextWrite returns when the first write to key that was sent after a time
// succeeded. A write that failed by that time may not take effect any later.
func (h *history) nextWrite(key string, after int64) int64 {
	first := int64(math.MaxInt64)
	for _, o := range h.operations {
		if op := o.Input.(operation); op.key == key && op.kind != "get" && !op.failed && o.Call > after {
			first = min(first, o.Return)
		}
	}
	return first
}

type caller struct {
	id, turn  int
	conn      *client
	onlyReads bool
	random    *rand.Rand
	history   *history
	start     time.Time
}

// next returns a command on key, and its effect.
func (c *caller) next(key string) ([]string, operation) {
	c.turn++
	op := operation{key: key, kind: "get", caller: c.id, turn: c.turn}
	roll := c.random.IntN(100)
	if c.onlyReads {
		roll = c.random.IntN(65)
	}
	switch {
	case roll < 50:
		return []string{"GET", key}, op
	case roll < 65:
		return []string{"MGET", key, "elsewhere"}, op
	case roll < 90:
		op.kind, op.operand = "add", 1+c.random.IntN(3)
		return []string{"INCRBY", key, strconv.Itoa(op.operand)}, op
	case roll < 92:
		op.kind = "set"
		return []string{"DEL", key}, op
	}
	op.kind, op.operand = "set", (c.turn*callers+c.id)*1000
	if c.history.undeclared && c.random.IntN(2) == 0 {
		const script = "return redis.call('SET', ARGV[1], ARGV[2])"
		return []string{"EVAL", script, "1", key + "beside", key, strconv.Itoa(op.operand)}, op
	}
	if c.random.IntN(2) == 0 {
		return []string{"EVAL", "return redis.call('SET', KEYS[1], ARGV[1])", "1", key, strconv.Itoa(op.operand)}, op
	}
	return []string{"SET", key, strconv.Itoa(op.operand)}, op
}

func (c *caller) step() error {
	var commands [][]string
	var ops []operation
	key := tags[c.random.IntN(len(tags))]
	for range 1 + c.random.IntN(4) {
		if c.random.IntN(3) == 0 {
			key = tags[c.random.IntN(len(tags))]
		}
		args, op := c.next(key)
		commands, ops = append(commands, args), append(ops, op)
	}
	sent := time.Since(c.start)
	if err := c.conn.Send(commands...); err != nil {
		return err
	}
	for i, op := range ops {
		reply, err := c.conn.Receive()
		if err != nil {
			return fmt.Errorf("%q: %w", commands[i], err)
		}
		returned := time.Since(c.start)
		if len(reply.Elems) > 0 {
			reply = reply.Elems[0]
		}
		op.notRun = strings.HasSuffix(reply.Text, "the command was not run")
		if op.failed = reply.IsError(); !op.failed && !reply.Null && op.kind != "set" {
			if op.result, err = strconv.Atoi(reply.Text); err != nil {
				return fmt.Errorf("%q: %w", commands[i], err)
			}
		}
		c.history.mu.Lock()
		c.history.operations = append(c.history.operations,
			porcupine.Operation{ClientId: c.id, Input: op, Call: int64(sent), Return: int64(returned)})
		c.history.mu.Unlock()
		if op.failed {
			time.Sleep(20 * time.Millisecond) // Each write in doubt doubles what the checker must consider.
		}
	}
	return nil
}
