package proxytest

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

// A moveFleet is nodes in front of the shards a, b and c, and the dedicated shard
// big. Tenants are named by the tag that starts a key, so tenant c starts on shard b.
type moveFleet struct {
	t      *testing.T
	shards map[string]*testenv.Redis
	// relays lead from the first node to the shards.
	relays map[string]*testenv.Relay
	nodes  []*node
	// toEtcd leads from each node to etcd, if there are several.
	toEtcd []*testenv.Relay
	etcd   *testenv.Etcd
}

const signpostKey = "heatsink:fence"

// uncached sends every read to Redis. They are still merged.
var uncached = settings{"hot.strict": []string{"*"}}

func startShards(t *testing.T, options ...testenv.RedisOptions) *moveFleet {
	t.Helper()
	f := &moveFleet{t: t, shards: map[string]*testenv.Redis{}, relays: map[string]*testenv.Relay{}}
	for _, name := range []string{"a", "b", "c", "big"} {
		f.shards[name] = testenv.StartRedis(t, options...)
		f.relays[name] = testenv.StartRelay(t, f.shards[name].Addr)
	}
	return f
}

func (f *moveFleet) redisSettings(relayed bool) settings {
	shards := settings{}
	for name, redis := range f.shards {
		if shards[name] = redis.URL(); relayed {
			shards[name] = "redis://" + f.relays[name].Addr
		}
	}
	big := shards["big"]
	delete(shards, "big")
	return settings{"shards": shards, "dedicated": settings{"big": big}}
}

var tenantsByTag = settings{"tenants": settings{"key": "{<tenant>}*"}}

func (f *moveFleet) startNodes(n int, overrides ...settings) *moveFleet {
	f.t.Helper()
	if n > 1 {
		f.etcd = testenv.StartEtcd(f.t, nil)
	}
	for i := range n {
		own := settings{"node": "n" + strconv.Itoa(i), "redis.timeout": "50s"} // A slow machine needs a long hold.
		if f.etcd != nil {
			f.toEtcd = append(f.toEtcd, testenv.StartRelay(f.t, f.etcd.Addr))
			own["etcd"] = []string{"http://" + f.toEtcd[i].Addr}
		}
		f.nodes = append(f.nodes, startNode(f.t, f.redisSettings(i == 0), append([]settings{tenantsByTag, own}, overrides...)...))
	}
	return f
}

// command runs the command line against the node, and returns all that it printed.
func (n *node) command(status int, args ...string) string {
	n.t.Helper()
	self, err := os.Executable()
	must(n.t, err)
	cmd := exec.CommandContext(n.t.Context(), self, args...)
	cmd.Env = append(os.Environ(), asNode+"=1", "HEATSINK_SERVER="+n.URL, "GORACE=atexit_sleep_ms=0")
	out, _ := cmd.CombinedOutput()
	if got := cmd.ProcessState.ExitCode(); got != status {
		n.t.Fatalf("heatsink %q ended with %d, want %d:\n%s", args, got, status, out)
	}
	return string(out)
}

func moveTo(tenant, shard string) heatsink.MoveRequest {
	return heatsink.MoveRequest{Kind: apiv1.MoveTenant, Tenant: tenant, To: shard}
}

func (n *node) startMove(req heatsink.MoveRequest) string {
	n.t.Helper()
	move, err := n.api().StartMove(n.t.Context(), req)
	must(n.t, err)
	return move.ID
}

func (n *node) awaitMove(id string, until func(heatsink.Move) bool) (move heatsink.Move) {
	n.t.Helper()
	testenv.Eventually(n.t, "the move to get on", func() (err error) {
		if move, err = n.api().Move(n.t.Context(), id); err == nil && !until(move) {
			return fmt.Errorf("it is %+v", move)
		}
		return err
	})
	return move
}

func (n *node) wantEnd(id, state string) heatsink.Move {
	n.t.Helper()
	move := n.awaitMove(id, heatsink.Move.Over)
	if move.State != state {
		n.t.Fatalf("the move ended as %+v, want %s", move, state)
	}
	return move
}

func (n *node) move(req heatsink.MoveRequest) heatsink.Move {
	n.t.Helper()
	return n.wantEnd(n.startMove(req), apiv1.MoveDone)
}

// The points at which a move by the first node can be stopped.
const (
	whileCopying  = "copying"
	whileReady    = "ready"
	whileHolding  = "holding"
	afterSwitch   = "switched"
	whileDeleting = "deleting"
)

// stopAt starts a move, and withholds a reply that its mover needs at that point, until goOn.
func (f *moveFleet) stopAt(point string, req heatsink.MoveRequest, from string) (id string) {
	f.t.Helper()
	source, target := f.relays[from], f.relays[req.To]
	const mark = "\r\n$14\r\n" + signpostKey + "\r\n$6\r\ncopied"
	at := map[string]struct {
		relay *testenv.Relay
		text  string
	}{
		whileCopying: {target, "REPLACE"}, whileReady: {target, "REPLACE"}, whileHolding: {target, "HSET" + mark},
		afterSwitch: {target, "HGET" + mark}, whileDeleting: {target, "HGET" + mark},
	}[point]
	at.relay.HoldReplyTo(at.text)
	id = f.nodes[0].startMove(req)
	await(f.t, "the move to be "+point, func() bool { return at.relay.Holding(testenv.ToClient) })
	// These commands also come earlier in a move.
	if next := map[string]string{whileReady: "CLIENT\r\n$4\r\nLIST", whileDeleting: "UNLINK"}[point]; next != "" {
		source.HoldReplyTo(next)
		target.Restore()
		await(f.t, "the move to be "+point, func() bool { return source.Holding(testenv.ToClient) })
	}
	return id
}

func (f *moveFleet) goOn() {
	for _, relay := range f.relays {
		relay.Restore()
	}
}

var filledDatabases = []string{"0", "3"}

// fill gives a tenant keys of every type, with and without TTLs, in two databases.
func fill(c *client, tenant string, strings int) {
	c.t.Helper()
	for _, db := range filledDatabases {
		commands := []string{"SELECT " + db}
		for _, command := range []string{
			"SET %sstring 'a b\\nc' EX 9000", "HSET %shash f 1 g 2", "RPUSH %slist 1 2 3", "SADD %sset 1 2 3", "ZADD %szset 1.5 a 2 b",
			"PFADD %shll a b", "SETBIT %sbits 70 1", "GEOADD %sgeo 13.3 38.1 p", "XADD %sstream 1-1 f v", "XADD %sstream 2-1 f v",
			"XGROUP CREATE %sstream g 0", "XREADGROUP GROUP g me COUNT 1 STREAMS %sstream >", "PEXPIRE %shash 8000000",
		} {
			commands = append(commands, fmt.Sprintf(command, "{"+tenant+"}:"))
		}
		for i := range strings {
			commands = append(commands, fmt.Sprintf("SET {%s}:%d %s-%[2]d", tenant, i, db))
		}
		c.send(append(commands, "SELECT 0")...)
		for range len(commands) + 1 {
			if reply := c.receive(); reply.IsError() {
				c.t.Fatal(reply.Text)
			}
		}
	}
}

// contents returns the value and the time of expiry of each key that matches, by database and name.
func contents(c *client, pattern string) map[string]string {
	c.t.Helper()
	all := map[string]string{}
	for _, db := range filledDatabases {
		c.want("SELECT "+db, "OK")
		var commands [][]string
		for _, key := range c.do("KEYS " + pattern).Elems {
			commands = append(commands, []string{"DUMP", key.Text}, []string{"PEXPIRETIME", key.Text})
		}
		must(c.t, c.Send(commands...))
		for pair := range slices.Chunk(commands, 2) {
			all[db+" "+pair[0][1]] = c.receive().Text + " " + c.receive().Text
		}
	}
	c.want("SELECT 0", "OK")
	return all
}

func wantSame(t *testing.T, got, want map[string]string) {
	t.Helper()
	for _, key := range slices.Concat(slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got))) {
		if got[key] != want[key] {
			t.Fatalf("of %d keys, %q is %q, want %q of %d", len(got), key, got[key], want[key], len(want))
		}
	}
}

// wantOnlyOn checks that no other shard has a key of the tenant.
func (f *moveFleet) wantOnlyOn(tenant, home string) {
	f.t.Helper()
	for name, redis := range f.shards {
		if left := contents(dial(f.t, redis.Addr), "{"+tenant+"}*"); (len(left) > 0) != (name == home) {
			f.t.Fatalf("shard %s has %d keys of tenant %s, which lives on %s", name, len(left), tenant, home)
		}
	}
}

// A diarist appends rising numbers to a list of tenant c, and keeps just one key named after the last.
type diarist struct {
	conn   *client
	list   string
	next   int
	failed map[int]bool
}

func newDiarist(n *node) *diarist {
	return &diarist{conn: n.dial(), list: "{c}diary" + n.Addr, failed: map[int]bool{}}
}

func (d *diarist) step() error {
	number := strconv.Itoa(d.next)
	commands := [][]string{{"MULTI"}, {"RPUSH", d.list, number}, {"SET", d.list + "/" + number, ""}, {"DEL", d.list + "/" + strconv.Itoa(d.next-1)}, {"EXEC"}}
	err := d.conn.Send(commands...)
	for range commands {
		var reply testenv.Reply
		if err == nil {
			reply, err = d.conn.Receive()
		}
		if reply.IsError() {
			d.failed[d.next] = true
		}
	}
	d.next++
	return err
}

// check finds each acknowledged number once and in order, and no key that was deleted.
func (d *diarist) check(c *client) {
	c.t.Helper()
	list := c.do("LRANGE " + d.list + " 0 -1").Elems
	for n := range d.next {
		if len(list) > 0 && list[0].Text == strconv.Itoa(n) {
			list = list[1:]
		} else if !d.failed[n] {
			c.t.Fatalf("write %d of %d was acknowledged, and in its place is %.50v", n, d.next, fmt.Sprint(list))
		}
	}
	if len(list) > 0 {
		c.t.Fatalf("these writes are doubled: %v", list)
	}
	for _, key := range c.do("KEYS " + d.list + "/*").Elems {
		if n, _ := strconv.Atoi(strings.TrimPrefix(key.Text, d.list+"/")); n != d.next-1 && !d.failed[n+1] {
			c.t.Fatalf("%s was deleted, and is back", key.Text)
		}
	}
}

// writeThrough runs random commands and a diarist through each node. Its check
// stops them, and returns how many commands failed.
func writeThrough(t *testing.T, nodes ...*node) (goesOn func(), check func() (failures int)) {
	t.Helper()
	var addrs []string
	var diarists []*diarist
	var steps []func() error
	for _, n := range nodes {
		d := newDiarist(n)
		addrs, diarists, steps = append(addrs, n.Addr), append(diarists, d), append(steps, d.step)
	}
	h := new(history)
	random, diaries := h.record(t, addrs...), startTraffic(t, steps...)
	goesOn = func() {
		t.Helper()
		random.await(30)
		diaries.await(10)
	}
	goesOn()
	return goesOn, func() int {
		t.Helper()
		goesOn()
		diaries.stop()
		h.check(t, random, "Ok")
		_, _, failures := h.count()
		for _, d := range diarists {
			d.check(nodes[0].dial())
			failures += len(d.failed)
		}
		return failures
	}
}
