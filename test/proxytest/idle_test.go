package proxytest

import (
	"strings"
	"testing"
)

func TestIdleClientsKeepNothingOfTheirLargeRequests(t *testing.T) {
	t.Parallel()
	const clients, size = 40, 512 << 10
	n, _ := startProxy(t)
	before := n.liveHeap()
	for range clients {
		n.dial().want("SET big "+strings.Repeat("x", size), "OK")
	}
	await(t, "the requests to be freed", func() bool { return n.liveHeap() < before+clients*size/2 })
}
