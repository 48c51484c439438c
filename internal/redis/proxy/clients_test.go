package proxy_test

import (
	"strings"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

// Each filter must close the same clients, and give the same reply, as on Redis itself.
func TestClientKillActsAsOnRedis(t *testing.T) {
	r, bare := newRig(t, 2), testenv.StartRedis(t)
	for _, filter := range []string{
		"USER ann", "USER default", "USER nobody", "TYPE normal", "TYPE pubsub", "TYPE replica", "TYPE nonsense",
		"TYPE normal SKIPME no", "USER ann TYPE pubsub", "USER default USER ann", "LADDR {laddr}", "ADDR {addr}",
		"ADDR {addr} USER ann", "{addr}", "{self}", "ADDR {self}", "127.0.0.1:1", "SKIPME yes", "USER ann SKIPME",
		// Older servers refuse these.
		"MAXAGE 3600", "NAME shop", "NOT-NAME shop", "DB 1", "NOT-USER ann", "FLAGS b", "FLAGS x", "NOT-FLAGS P",
		"IDLE 3600", "IP 127.0.0.1", "LIB-NAME gem", "NOT-TYPE normal", "CAPA r",
	} {
		t.Run(filter, func(t *testing.T) {
			if got, want := kill(t, r.addr, filter), kill(t, bare.Addr, filter); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		})
	}
}

// kill returns the reply to CLIENT KILL, and the clients that it closed.
func kill(t *testing.T, addr, filter string) string {
	dial := func() client { return client{t, testenv.DialRedis(t, addr)} }
	admin := dial()
	admin.do("CLIENT KILL SKIPME yes; FLUSHALL; ACL SETUSER ann on >secret +@all ~* &*", "*; OK; OK")
	shop, ann, other, listener, queuer, worker := dial(), dial(), dial(), dial(), dial(), dial()
	shop.do("CLIENT SETNAME shop; MSET a 1 b 2", "OK; OK")
	shop.do("CLIENT SETINFO LIB-NAME gem", "*")
	ann.do("AUTH ann secret; MGET a b", "OK; [1 2]")
	other.do("SELECT 1; GET a", "OK; (nil)")
	listener.do("AUTH ann secret; SUBSCRIBE news; PING", "OK; [subscribe news 1]; [pong ]")
	queuer.do("MULTI", "OK")
	worker.send("BLPOP q 0")
	testenv.Eventually(t, "the worker is blocked", func() error {
		list, _ := admin.Do("CLIENT", "LIST")
		for line := range strings.Lines(list.Text) {
			if strings.Contains(line, " addr="+worker.LocalAddr().String()+" laddr="+addr+" ") {
				return contains(line, " flags=b ")
			}
		}
		return contains(list.Text, "the worker")
	})

	filter = strings.NewReplacer("{laddr}", addr, "{addr}", shop.LocalAddr().String(),
		"{self}", admin.LocalAddr().String()).Replace(filter)
	reply, err := admin.Do(strings.Fields("CLIENT KILL " + filter)...)
	if err != nil {
		t.Fatal(err)
	}
	dial().do("RPUSH q job", "1")
	result := reply.String() + ", closing"
	names := strings.Fields("admin shop ann other listener queuer worker")
	for i, c := range []client{admin, shop, ann, other, listener, queuer, worker} {
		if reply, err := c.Do("PING"); err != nil {
			result += " " + names[i]
		} else if reply.IsError() {
			result += " (" + names[i] + " got " + reply.Text + ")"
		}
	}
	return result
}

func TestClientKillNeedsRedissPermission(t *testing.T) {
	r := newRig(t, 2)
	app, guest := r.dial(), r.dial()
	app.do("ACL SETUSER guest on nopass +@all -client|kill", "OK")
	guest.do("AUTH guest any; CLIENT KILL USER default", "OK; (error) NOPERM*")
	app.do("PING", "PONG")
}

func TestClientKillInATransaction(t *testing.T) {
	r := newRig(t, 1)
	app, admin := r.dial(), r.dial()
	app.do("PING", "PONG")
	admin.do("MULTI; CLIENT KILL ADDR "+app.LocalAddr().String()+"; EXEC", "OK; QUEUED; [1]")
	app.expectClosed()
}

func TestAClientsIDFindsItOnAnyShard(t *testing.T) {
	r := newRig(t, 3)
	worker, admin := r.dial(), r.dial()
	id, _ := worker.Do("CLIENT", "ID")
	worker.do("CLIENT INFO", "id="+id.Text+" addr=*")
	for _, queue := range []string{"a", "b", "c"} { // one on each shard
		worker.send("BLPOP " + queue + " 0")
		testenv.Eventually(t, "the worker is unblocked", func() error {
			reply, _ := admin.Do("CLIENT", "UNBLOCK", id.Text, "ERROR")
			return contains("["+reply.String()+"]", "[1]")
		})
		worker.expect("(error) UNBLOCKED*")
	}
	admin.do("CLIENT UNBLOCK "+id.Text+"; CLIENT KILL ID "+id.Text, "0; 1")
	worker.expectClosed()
}

func TestClientPauseCoversEveryShard(t *testing.T) {
	r := newRig(t, 2)
	r.dial().do("CLIENT PAUSE 1 WRITE; CLIENT UNPAUSE", "OK; OK")
	for _, shard := range r.shards {
		if shard.Calls("client|pause") != 1 || shard.Calls("client|unpause") != 1 {
			t.Errorf("%s was left out", shard.Addr)
		}
	}
}
