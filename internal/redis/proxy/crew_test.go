package proxy_test

import (
	"context"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/call"
)

// A turnstile holds every ECHO in Admit, and every DBSIZE in Settle, until it is opened.
type turnstile struct{ arrived, open chan struct{} }

func (s turnstile) Admit(_ context.Context, b *call.Batch)  { s.hold(b, "echo") }
func (s turnstile) Done(*call.Call)                         {}
func (s turnstile) Settle(_ context.Context, b *call.Batch) { s.hold(b, "dbsize") }

func (s turnstile) hold(b *call.Batch, command string) {
	if b.Calls[0].Cmd.Name == command {
		s.arrived <- struct{}{}
		<-s.open
	}
}

func TestClientsThatWaitInAStageHoldUpNoOther(t *testing.T) {
	const waiting = 100
	gate := turnstile{make(chan struct{}, waiting), make(chan struct{})}
	r := newRig(t, 1, gate)
	other := r.dial()
	var clients []client
	for i := range waiting {
		clients = append(clients, r.dial())
		clients[i].send([]string{"ECHO 0", "DBSIZE"}[i%2])
	}
	for range waiting {
		<-gate.arrived
		other.do("GET none", "(nil)")
	}
	close(gate.open)
	for _, c := range clients {
		c.expect("0")
	}
}
