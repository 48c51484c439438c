package proxytest

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/heatsink/heatsink"
	"github.com/heatsink/heatsink/internal/apiv1"
	"github.com/heatsink/heatsink/test/testenv"
)

func (n *node) wantRefusal(req heatsink.MoveRequest, want string) {
	n.t.Helper()
	if _, err := n.api().StartMove(n.t.Context(), req); err == nil || !strings.Contains(err.Error(), want) {
		n.t.Errorf("%+v: got %v, want a refusal with %q", req, err, want)
	}
}

func TestMovedKeysSurviveACrashOfTheTarget(t *testing.T) {
	t.Parallel()
	snapshots := testenv.RedisOptions{Args: []string{"--save", "3600 1"}}
	for name, options := range map[string]testenv.RedisOptions{"snapshots": snapshots, "append-only file": durable} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startShards(t, options).startNodes(1)
			n, c := f.nodes[0], f.nodes[0].dial()
			fill(c, "c", 20)
			before := contents(c, "{c}:*")
			n.move(moveTo("c", "big"))
			f.shards["big"].Kill()
			f.shards["big"].Restart()
			c.wantOnceServed("GET {c}:1", "0-1")
			wantSame(t, contents(c, "{c}:*"), before)
		})
	}
}

func TestOldCopiesStayUntilTheTargetsReplicaHasTheKeys(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n, c := f.nodes[0], f.nodes[0].dial()
	fill(c, "c", 3)
	before := contents(c, "{c}:*")
	testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: f.shards["b"]})
	awaitReplica := func(shard string) {
		await(t, "a replica", func() bool {
			return strings.Contains(f.shards[shard].Do("INFO", "replication").Text, "state=online")
		})
	}
	awaitReplica("b")
	n.wantRefusal(moveTo("c", "big"), "has 0 replicas in sync and not 1")

	replica := testenv.StartRedis(t, testenv.RedisOptions{ReplicaOf: f.shards["big"]})
	awaitReplica("big")
	replica.Freeze()
	id := n.startMove(moveTo("c", "big"))
	n.awaitMove(id, noting("has given the keys to its replicas"))
	wantSame(t, contents(dial(t, f.shards["b"].Addr), "{c}:*"), before)
	replica.Resume()
	n.wantEnd(id, apiv1.MoveDone)
	wantSame(t, contents(dial(t, replica.Addr), "{c}:*"), before)
}

func TestLessDurableTargetIsRefused(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n := f.nodes[0]
	n.dial().want("SET {c}k v", "OK")
	for _, step := range []struct{ shard, command, want string }{
		{"big", "CONFIG SET maxmemory 100mb maxmemory-policy allkeys-lru", "evicts more keys"},
		{"b", "CONFIG SET save '3600 1'", "takes no snapshots"},
		{"big", "ACL SETUSER default -config -bgsave", "forbids BGSAVE"},
		{"b", "CONFIG SET appendonly yes", "keeps no append-only file"},
	} {
		f.shards[step.shard].Do(split(step.command)...)
		n.wantRefusal(moveTo("c", "big"), step.want)
	}
	n.command(0, "tenant", "move", "c", "--to", "big", "--allow-less-durable")
	f.wantOnlyOn("c", "big")
}

func TestTargetThatComesBackEmpty(t *testing.T) {
	t.Parallel()
	for name, move := range map[string]struct {
		req        heatsink.MoveRequest
		lost, ends string
	}{
		"the only one": {moveTo("c", "big"), "big", apiv1.MoveAborted},
		"one of two":   {heatsink.MoveRequest{Kind: apiv1.MoveSpread, Tenant: "c"}, "a", apiv1.MoveDone},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := startShards(t).startNodes(1)
			n, c := f.nodes[0], f.nodes[0].dial()
			fill(c, "c", 30)
			before := contents(c, "{c}:*")

			f.relays[move.lost].HoldReplyTo("HGET\r\n$14\r\n" + signpostKey + "\r\n$6\r\ncopied")
			id := n.startMove(move.req)
			await(t, "the switch", func() bool { return f.relays[move.lost].Holding(testenv.ToClient) })
			f.shards[move.lost].Restart()
			f.relays[move.lost].Cut()
			f.goOn()
			n.wantFailure(id, "heatsink move abort "+id)
			n.wantRefusal(moveTo("b", "c"), "heatsink move abort "+id)

			n.Restart() // The errors do not depend on what a node remembers.
			c = n.dial()
			refused := 0
			for i := range 30 {
				switch reply := c.do(fmt.Sprint("GET {c}:", i)); {
				case reply.IsError() && strings.Contains(reply.Text, "heatsink move abort "+id):
					refused++
				case reply.Text != fmt.Sprint("0-", i):
					t.Fatalf("key %d is %v", i, reply)
				default: // What the other shards take meanwhile must stay.
					c.want(fmt.Sprint("APPEND {c}:", i, " +"), "*")
					before[fmt.Sprint("0 {c}:", i)] = c.do(fmt.Sprint("DUMP {c}:", i)).Text + " -1"
				}
			}
			if refused == 0 {
				t.Fatal("no key gave an error")
			}
			c.want("SET {b}k served", "OK")

			n.command(0, "move", "abort", id)
			n.wantEnd(id, move.ends)
			wantSame(t, contents(c, "{c}:*"), before)
			n.move(moveTo("c", "c"))
			f.wantOnlyOn("c", "c")
		})
	}
}

func repeat(t *testing.T, c *client, command string) (stop func()) {
	running := startTraffic(t, func() error {
		_, err := c.Do(split(command)...)
		return err
	})
	running.await(1)
	return func() { running.stop() }
}

func TestMoveRefusesWritersThatWouldNotFollow(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1)
	n, direct := f.nodes[0], dial(t, f.shards["b"].Addr)
	c := n.dial()
	fill(c, "c", 30)
	neighbour := "{" + tagOn(t, c, f.shards["b"]) + "}k"
	script := func(verb, declared, built string) string {
		return fmt.Sprintf(`EVAL 'return redis.call("%s", ARGV[1] .. "n")' 1 %s %s`, verb, declared, built)
	}
	for _, writer := range []struct {
		via           *client
		command, want string
	}{
		{c, script("INCR", neighbour, "{c}"), `uses the key "{c}n" without declaring it`},
		{c, script("GET", neighbour, "{c}"), "without declaring it"},
		{c, script("INCR", "{c}k", neighbour), "without declaring it"},
		{direct, "INCR {c}n", `writes the key "{c}n" straight to shard b`},
		{direct, script("INCR", "{c}k", "{c}"), "straight to shard b"},
	} {
		stop := repeat(t, writer.via, writer.command)
		n.wantRefusal(moveTo("c", "big"), writer.want)
		stop()
	}

	// One that begins during the copy ends the move.
	slow := moveTo("c", "big")
	slow.Rate = 2
	id := n.startMove(slow)
	stop := repeat(t, direct, "INCR {c}n")
	n.wantFailure(id, "straight to shard b")
	stop()

	// These go along with their keys, or stay with them.
	defer repeat(t, c, script("INCR", "{c}k", "{c}"))()
	defer repeat(t, direct, "INCR "+neighbour+"2")()
	n.move(moveTo("c", "big"))
	f.wantOnlyOn("c", "big")
}

func TestMisplacedKeysOpenAnIncident(t *testing.T) {
	t.Parallel()
	f := startShards(t).startNodes(1, settings{"redis.foreign_keys": []string{"{c}theirs"}})
	n, c := f.nodes[0], f.nodes[0].dial()
	c.want("SET {c}n 7", "OK")
	n.move(moveTo("c", "big"))
	f.shards["b"].Do("SET", "{c}theirs", "x")
	c.want(`EVAL 'return redis.call("INCR", "{c}n")' 1 {`+tagOn(t, c, f.shards["b"])+"}k", "1")
	var incidents string
	await(t, "an incident", func() bool {
		incidents = n.Get("/v1/incidents")
		return strings.Contains(incidents, apiv1.IncidentStrays)
	})
	const want = "Key {c}n is in database 0 of shard b, but is served from shard big"
	if !strings.Contains(incidents, want) || strings.Contains(incidents, "theirs") {
		t.Errorf("the incidents are %s", incidents)
	}
}

func TestAMoveTakesNoKeyOfAnotherProgram(t *testing.T) {
	t.Parallel()
	n := startShards(t).startNodes(1, settings{"redis.foreign_keys": []string{"*theirs"}}).nodes[0]
	n.dial().want("MSET {c}ours 1 {c}theirs 2", "OK")
	n.wantRefusal(moveTo("c", "big"), "redis.foreign_keys")
}

func TestMoveWithoutTrackingLosesNoUnseenWrite(t *testing.T) {
	t.Parallel()
	f := startManaged(t, "-client", "-monitor").startNodes(1, uncached)
	n, c := f.nodes[0], f.nodes[0].dial()
	c.want("MSET {c}direct old {c}built old", "OK")
	n.wantRefusal(moveTo("c", "big"), "--trust-writers")
	n.command(0, "tenant", "move", "c", "--to", "big", "--trust-writers", "--dry-run")

	f.shards["b"].Do("ACL", "SETUSER", "default", "+monitor")
	id := f.stopAt(whileCopying, moveTo("c", "big"), "b")
	f.shards["b"].Do("SET", "{c}direct", "new")
	c.want(`EVAL 'return redis.call("SET", "{c}built", "new")' 1 {c}k`, "OK")
	f.goOn()
	n.wantEnd(id, apiv1.MoveDone)
	c.want("MGET {c}direct {c}built", "[new new]")
}

func TestFlushDoesNotHideAPausedGuest(t *testing.T) {
	t.Parallel()
	f := startManaged(t, "-client|kill", "-client|list").startNodes(2, uncached, settings{"redis.timeout": "2s"})
	n, guest := f.nodes[0], f.nodes[1]
	guest.Stop(syscall.SIGTERM)
	f.toEtcd[1].Refuse()
	guest.Restart()
	guest.dial().wantOnceServed("SET {c}k old", "OK")
	guest.Freeze()
	looks := f.shards["b"].Calls("hvals")
	await(t, "the other node to see the guest", func() bool { return f.shards["b"].Calls("hvals") > looks+1 })

	c := n.dial()
	c.wantOnceServed("FLUSHALL", "OK")
	c.wantOnceServed("SET {c}k new", "OK")
	n.awaitMove(n.startMove(moveTo("c", "big")), noting("waiting for node n1"))
	guest.Resume()
}
