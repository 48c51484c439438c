package proxy_test

import (
	"context"
	"strings"
	"testing"
	"time"
)

// A push and the withdrawal reach Redis in one turn of its loop. Had the proxy closed
// the link, Redis would have popped the element and dropped the reply.
func TestShutdownLosesNoElementPoppedAtThatMoment(t *testing.T) {
	r := newRig(t, 1)
	redis := r.shards[0]
	worker, idle, producer := r.dial(), r.dial(), client{t, redis.Dial()}
	producer.do("PING", "PONG")
	idle.do("PING", "PONG")
	worker.send("BRPOP q 0")
	r.awaitBlocked(1)

	redis.Freeze()
	producer.send("LPUSH q job")
	stopped := make(chan error, 1)
	go func() { stopped <- r.server.Shutdown(context.Background()) }()
	idle.expectClosed()
	redis.Resume()
	producer.expect("1")
	if err := <-stopped; err != nil {
		t.Fatal(err)
	}
	reply, _ := worker.Receive()
	got, left := strings.Contains(reply.String(), "job"), redis.Do("LLEN", "q").String() == "1"
	if got == left {
		t.Errorf("the worker has the job: %v; the queue has it: %v", got, left)
	}
}

func TestShutdownWaitsOutAPopThatCannotBeUnblocked(t *testing.T) {
	r := newRig(t, 1)
	r.shards[0].Do("ACL", "SETUSER", "default", "-client|unblock")
	worker, idle := r.dial(), r.dial()
	idle.do("PING", "PONG")
	worker.send("BRPOP q 0")
	r.awaitBlocked(1)
	stopped := make(chan error, 1)
	go func() { stopped <- r.server.Shutdown(context.Background()) }()
	idle.expectClosed()
	r.shards[0].Do("LPUSH", "q", "job")
	worker.expect("[q job]")
	if err := <-stopped; err != nil {
		t.Error(err)
	}
}

func TestPopThatCannotBeUnblockedNeverHasToBeCutOff(t *testing.T) {
	r := newRig(t, 1)
	redis := r.shards[0]
	redis.Do("ACL", "SETUSER", "worker", "on", ">pw", "~*", "+@all", "-client")
	served, timesOut, stays := r.dial(), r.dial(), r.dial()
	for _, c := range []client{served, timesOut, stays} {
		c.do("AUTH worker pw", "OK")
	}
	served.send("BRPOP a 0")
	stays.send("BLMOVE b c LEFT LEFT 600")
	began := time.Now()
	timesOut.do("BRPOP d 4.5", "(nil)")
	if took := time.Since(began); took < 4500*time.Millisecond {
		t.Errorf("BRPOP gave up after %v", took)
	}
	redis.Do("RPUSH", "a", "job")
	served.expect("[a job]")

	if err := r.server.Shutdown(context.Background()); err != nil {
		t.Fatal(err)
	}
	stays.expectClosed()
	// Redis closes the connection of a pop that is cut off.
	if clients := redis.Do("CLIENT", "LIST").Text; !strings.Contains(clients, "cmd=blmove") {
		t.Errorf("the pop did not end by itself:\n%s", clients)
	}
}

func TestWorkerThatLeavesTakesNothingMore(t *testing.T) {
	for _, acl := range []string{"+@all", "-client|unblock"} {
		t.Run(acl, func(t *testing.T) {
			r := newRig(t, 1)
			r.shards[0].Do("ACL", "SETUSER", "default", acl)
			worker := r.dial()
			worker.send("BRPOP q 0")
			r.awaitBlocked(1)
			worker.Close()
			r.awaitBlocked(0)
			r.dial().do("LPUSH q job; LLEN q; BRPOP q 0", "1; 1; [q job]")
		})
	}
}
