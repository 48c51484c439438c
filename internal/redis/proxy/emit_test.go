package proxy_test

import (
	"strconv"
	"testing"
)

func TestSubscriptionsAreConfirmedWithRepliesOff(t *testing.T) {
	for _, shards := range []int{1, 2} {
		t.Run(strconv.Itoa(shards), func(t *testing.T) {
			r := newRig(t, shards)
			c := r.dial()
			c.do("HELLO 3", "[server *")
			c.do("CLIENT REPLY OFF; SUBSCRIBE news; PING", "[subscribe news 1]")
			r.dial().do("PUBLISH news hello", "1")
			c.expect("[message news hello]")
			c.do("UNSUBSCRIBE news; SUBSCRIBE; CLIENT REPLY ON", "[unsubscribe news 0]; OK")
		})
	}
}
