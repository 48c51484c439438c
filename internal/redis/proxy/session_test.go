package proxy_test

import (
	"bytes"
	"context"
	"io"
	"strconv"
	"strings"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Each transcript must read the same pipelined, step by step, and on Redis itself.
func TestTranscripts(t *testing.T) {
	r := newRig(t, 1)
	for _, c := range []struct{ commands, replies string }{
		{"SET k 0; SELECT 2; GET k; SELECT 99; SELECT x; SET k 2; RESET; GET k",
			"OK; OK; (nil); (error) ERR DB index*; (error) ERR *; OK; RESET; 0"},
		{"MULTI; SELECT 3; SET k 3; CLIENT SETNAME me; EXEC; GET k; CLIENT GETNAME; SELECT 0; GET k",
			"OK; QUEUED; QUEUED; QUEUED; [OK OK OK]; 3; me; OK; (nil)"},
		{"MULTI; NOSUCH; SET k 1; EXEC; GET k", "OK; (error) ERR unknown*; QUEUED; (error) EXECABORT*; (nil)"},
		{"MULTI; GET; EXEC; EXEC; DISCARD",
			"OK; (error) ERR wrong*; (error) EXECABORT*; (error) ERR EXEC*; (error) ERR DISCARD*"},
		{"MULTI; SET k 1; DISCARD; GET k; MULTI; EXEC", "OK; QUEUED; OK; (nil); OK; []"},
		{"MULTI; BLPOP q 0; INCR q; LPOP q; EXEC", "OK; QUEUED; QUEUED; QUEUED; [(nil) 1 (error) WRONGTYPE*"},
		{"WATCH k; SET k 1; MULTI; GET k; EXEC; MULTI; GET k; EXEC", "OK; OK; OK; QUEUED; (nil); OK; QUEUED; [1]"},
		{"WATCH k; SET k 1; UNWATCH; MULTI; GET k; EXEC", "OK; OK; OK; OK; QUEUED; [1]"},
		{"WATCH k; SET k 1; MULTI; DISCARD; WATCH j; MULTI; GET k; EXEC", "OK; OK; OK; OK; OK; OK; QUEUED; [1]"},
		{"HELLO 4; HELLO x; HELLO 3 SETNAME; CLIENT SETNAME; AUTH x",
			"(error) NOPROTO*; (error) ERR Protocol*; (error) ERR Syntax*; (error) ERR wrong*; (error) ERR AUTH*"},
		{"SUBSCRIBE a; PSUBSCRIBE p*; GET k; PING; UNSUBSCRIBE; PUNSUBSCRIBE; UNSUBSCRIBE; GET k",
			"[subscribe a 1]; [psubscribe p* 2]; (error) ERR Can't*; [pong ]; [unsubscribe a 1]; " +
				"[punsubscribe p* 0]; " +
				"[unsubscribe (nil) 0]; (nil)"},
		{"SET k 1; WAIT 0 0; WAIT x 0; DBSIZE", "OK; 0; (error) ERR value*; 1"},
	} {
		direct := func() client { return client{t, r.shards[0].Dial()} }
		for _, run := range []func(string, string){direct().do, r.dial().do, r.dial().stepwise} {
			r.shards[0].Do("FLUSHALL")
			run(c.commands, c.replies)
		}
	}
}

func TestRepliesCanBeSwitchedOff(t *testing.T) {
	c := newRig(t, 1).dial()
	c.do("CLIENT REPLY SKIP; INCR n; INCR n; CLIENT REPLY OFF; INCR n; CLIENT REPLY ON; INCR n", "2; OK; 4")
}

func TestAPasswordSetLaterHolds(t *testing.T) {
	r := newRig(t, 1)
	old := r.dial()
	old.do("CONFIG SET requirepass secret; SET k 1", "OK; OK")
	c := r.dial()
	c.do("GET k; HELLO 3; AUTH wrong; GET k; AUTH secret; GET k",
		"(error) NOAUTH*; (error) NOAUTH HELLO*; (error) WRONGPASS*; (error) NOAUTH*; OK; 1")
	guest := r.dial()
	guest.do("MGET 1 2 3 4 5 6 7 8 9 10", "(error) ERR Protocol error: unauthenticated multibulk length")
	guest.expectClosed()
	old.do("MGET 1 2 3 4 5 6 7 8 9 k", "[(nil) *")
}

func TestClientsCanBeListedAndKilled(t *testing.T) {
	r := newRig(t, 1)
	app, admin := r.dial(), r.dial()
	app.do("CLIENT SETNAME shop", "OK")
	list, _ := admin.Do("CLIENT", "LIST")
	if !strings.Contains(list.Text, "addr="+app.LocalAddr().String()) || !strings.Contains(list.Text, "name=shop") {
		t.Fatalf("the client is missing from %s", list.Text)
	}
	admin.do("CLIENT KILL ADDR "+app.LocalAddr().String(), "1")
	app.expectClosed()

	worker := r.dial()
	id, _ := worker.Do("CLIENT", "ID")
	worker.send("BLPOP q 0")
	r.awaitBlocked(1)
	admin.do("CLIENT UNBLOCK "+id.Text, "1")
	worker.expect("(nil)")
	admin.do("CLIENT KILL ID "+id.Text, "1")
	worker.expectClosed()
}

func TestInvalidationsKeepTheirPlace(t *testing.T) {
	r := newRig(t, 1)
	c := r.dial()
	c.do("HELLO 3; CLIENT TRACKING ON; GET k; SET k 1; GET k", "[server *; OK; (nil); OK; [invalidate [k]]; 1")
	c.send("BLPOP q 0")
	r.awaitBlocked(1)
	r.dial().do("SET k 2", "OK")
	c.expect("[invalidate [k]]")
}

func TestSubscribersHearEveryShard(t *testing.T) {
	r := newRig(t, 3)
	sub, pub := r.dial(), r.dial()
	sub.do("SUBSCRIBE news", "[subscribe news 1]")
	for _, key := range []string{"a", "b", "c"} {
		pub.do("EVAL return(redis.call('publish','news',KEYS[1])) 1 "+key, "1")
		sub.expect("[message news " + key + "]")
	}
	pub.do("PUBLISH news d", "1")
	sub.do("UNSUBSCRIBE; GET a", "[message news d]; [unsubscribe news 0]; (nil)")
}

func TestCommandsAcrossShards(t *testing.T) {
	r := newRig(t, 3)
	c := r.dial()
	const cross = "(error) CROSSSLOT*"
	c.do("MSET a 1 b 2 c 3 {a}x 4; MGET c nil a b a; DBSIZE; EXISTS a b a nil; MSET a 1 b; MSETNX a 1 b 1; RENAME a b",
		"OK; [3 (nil) 1 2 1]; 4; 3; (error) ERR wrong*; "+cross+"; "+cross)
	for _, run := range []func(string, string){c.do, c.stepwise} {
		run("MULTI; GET a; GET {a}x; EXEC", "OK; QUEUED; QUEUED; [1 4]")
		run("MULTI; GET a; GET b; FLUSHALL; EXEC", "OK; QUEUED; "+cross+"; "+cross+"; (error) EXECABORT*")
		run("WATCH a; WATCH b; MULTI; GET b; DISCARD", "OK; "+cross+"; OK; "+cross+"; OK")
		run("WATCH b; SET b 2; MULTI; GET b; EXEC", "OK; OK; OK; QUEUED; (nil)")
	}
	found := 0
	for cursor := "0"; ; {
		page, err := c.Do("SCAN", cursor, "COUNT", "1")
		if err != nil || page.IsError() {
			t.Fatal(page, err)
		}
		found, cursor = found+len(page.Elems[1].Elems), page.Elems[0].Text
		if cursor == "0" {
			break
		}
	}
	if keys, _ := c.Do("KEYS", "*"); found != 4 || len(keys.Elems) != 4 {
		t.Errorf("SCAN found %d keys, and KEYS %v", found, keys)
	}
	const sha = "42a5d9ba7e1fd4e0c4dd4b3d7fbd7f8d9a1f7d1e"
	loaded, _ := c.Do("SCRIPT", "LOAD", "return 1")
	c.do("EVALSHA "+loaded.Text+" 1 a; EVALSHA "+loaded.Text+" 1 b; SCRIPT EXISTS "+sha+" "+loaded.Text, "1; 1; [0 1]")
	c.do("DEL a b nil; FLUSHDB; DBSIZE; RANDOMKEY; SET c 1; RANDOMKEY", "2; OK; 0; (nil); OK; c")
}

// redis-py writes a whole pipeline before it reads any reply.
func TestAPipelineLargerThanTheSocketBuffers(t *testing.T) {
	c := newRig(t, 1).dial()
	const n = 2000
	value := strings.Repeat("v", 16<<10)
	if _, err := c.Write(bytes.Repeat(resp.Command("ECHO", value), n)); err != nil {
		t.Fatal(err)
	}
	want := bytes.Repeat(resp.AppendBulk(nil, value), n)
	got := make([]byte, len(want))
	if _, err := io.ReadFull(c.Conn, got); err != nil || !bytes.Equal(got, want) {
		t.Errorf("the replies differ: %v", err)
	}
}

func TestRepliesBeyondTheBudgetAreFetchedAgain(t *testing.T) {
	r := newRig(t, 1)
	c := r.dial()
	c.do("SETRANGE big "+strconv.Itoa(4<<20)+" x", strconv.Itoa(4<<20+1))
	c.send("INCR n" + strings.Repeat("; GET big", 8) + "; GET n")
	c.expect("1")
	for range 8 {
		if reply, err := c.Receive(); err != nil || len(reply.Text) != 4<<20+1 {
			t.Fatalf("got %d bytes, %v", len(reply.Text), err)
		}
	}
	c.expect("1")
	if gets := r.shards[0].Calls("get"); gets <= 9 {
		t.Errorf("Redis saw %d GETs, so all replies were held at once", gets)
	}
}

func TestARequestOverRedisLimitCostsOnlyItsClient(t *testing.T) {
	r := newRig(t, 1)
	other, c := r.dial(), r.dial()
	other.do("CONFIG SET proto-max-bulk-len 1mb", "OK")
	other.do("SET k 1", "OK")
	sharedLink := func() string {
		for line := range strings.Lines(r.shards[0].Do("CLIENT", "LIST").Text) {
			if strings.Contains(line, "cmd=set") {
				return strings.Fields(line)[0]
			}
		}
		return ""
	}
	before := sharedLink()
	c.do("SET k "+strings.Repeat("v", 1<<20+1), "(error) ERR *")
	other.do("SET k 2 GET", "1")
	if after := sharedLink(); before == "" || after != before {
		t.Errorf("the shared link was %q and is %q", before, after)
	}
}

func TestShutdownLetsWorkFinish(t *testing.T) {
	r := newRig(t, 1)
	idle, blocked, busy := r.dial(), r.dial(), r.dial()
	idle.do("PING", "PONG")
	busy.do("MULTI; INCR n", "OK; QUEUED")
	blocked.send("BRPOP q 0")
	r.awaitBlocked(1)

	stopped := make(chan error, 1)
	go func() { stopped <- r.server.Shutdown(context.Background()) }()
	idle.expectClosed()
	blocked.expectClosed()
	r.awaitBlocked(0)
	busy.do("EXEC", "[1]")
	busy.expectClosed()
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}
