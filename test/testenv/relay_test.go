package testenv_test

import (
	"errors"
	"testing"

	"github.com/heatsink/heatsink/test/testenv"
)

func TestRelayFaults(t *testing.T) {
	t.Parallel()
	redis := testenv.StartRedis(t)
	relay := testenv.StartRelay(t, redis.Addr)
	dial := func() *testenv.RedisConn {
		conn := testenv.DialRedis(t, relay.Addr)
		if _, err := conn.Do("PING"); err != nil {
			t.Fatal(err)
		}
		return conn
	}
	awaitCount := func(want string) {
		t.Helper()
		testenv.Eventually(t, "n to be "+want, func() error {
			if got := redis.Do("GET", "n").Text; got != want {
				return errors.New(got)
			}
			return nil
		})
	}
	incr := []string{"INCR", "n"}

	relay.DropReplyTo("INCR")
	if reply, err := dial().Do(incr...); err == nil {
		t.Errorf("the reply %v was not dropped", reply)
	}
	awaitCount("1")

	held := dial()
	relay.HoldOpen(testenv.ToServer)
	if err := errors.Join(held.Send(incr), held.Close()); err != nil {
		t.Fatal(err)
	}
	testenv.Eventually(t, "the request to be held", func() error {
		if !relay.Holding(testenv.ToServer) {
			return errors.New("it is not")
		}
		return nil
	})
	if reply, err := dial().Do(incr...); reply.Text != "2" {
		t.Errorf("overtaking a held request: %v, %v", reply, err)
	}
	relay.Restore()
	awaitCount("3")

	lost := dial()
	relay.Blackhole()
	if err := lost.Send(incr); err != nil {
		t.Fatal(err)
	}
	dial()
	relay.Refuse()
	if reply, err := lost.Receive(); err == nil {
		t.Errorf("%v came out of a black hole", reply)
	}
	if reply, err := testenv.DialRedis(t, relay.Addr).Do(incr...); err == nil {
		t.Errorf("%v came while refusing", reply)
	}
	awaitCount("3")
}
