package backend

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	"github.com/heatsink/heatsink/internal/redis/resp"
)

// A model is the few commands of Redis that merging concerns.
type model struct {
	counters map[string]int64
	ttl      map[string]bool
}

func newModel() *model { return &model{map[string]int64{}, map[string]bool{}} }

func (m *model) run(wire []byte) (replies resp.Raw) {
	for len(wire) > 0 {
		args, n, _ := new(resp.Parser).Parse(wire, nil)
		wire = wire[n:]
		key := string(args[1])
		value, exists := m.counters[key]
		switch string(args[0]) {
		case "INCRBY":
			delta, _ := resp.ParseInt(args[2])
			value += delta
			m.counters[key] = value
		case "DEL":
			delete(m.counters, key)
			delete(m.ttl, key)
		case "EXPIRE": // with NX
			value = 0
			if exists && !m.ttl[key] {
				value, m.ttl[key] = 1, true
			}
		}
		replies = resp.AppendInt(replies, value)
	}
	return replies
}

type finished []*Request

func (f *finished) Finish(r *Request) { *f = append(*f, r) }

func randomRequest(random *rand.Rand) *Request {
	key := "k" + strconv.Itoa(random.IntN(2))
	// A hash that often collides shows that it is never trusted.
	m := Merge{Key: []byte(key), Hash: uint64(key[1]) * uint64(random.IntN(2))}
	var wire []byte
	switch random.IntN(10) {
	case 0:
		wire = resp.Command("DEL", key)
	case 1, 2:
		m.Kind, wire = MergeRead, resp.Command("GET", key)
	case 3, 4:
		wire = resp.Command("EXPIRE", key, "9", "NX")
		m.Kind, m.Expire, m.OnlyFirst = MergeExpire, wire, true
	default:
		m.Kind, m.Delta = MergeAdd, random.Int64N(8)-2
		wire = resp.Command("INCRBY", key, strconv.FormatInt(m.Delta, 10))
	}
	return &Request{Wire: wire, Merge: m}
}

// Merged requests must get the replies of some order that keeps each client's own.
func TestMergingIsInvisible(t *testing.T) {
	merges := 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		var out outgoing
		var order finished
		clients := make([][]*Request, 1+random.IntN(6))
		for i := range clients {
			for range 1 + random.IntN(8) {
				r := randomRequest(random)
				r.Owner = &order
				clients[i] = append(clients[i], r)
			}
			out.add(clients[i])
		}
		merged, plain := newModel(), newModel()
		for i := range out.slots {
			out.slots[i].share(merged.run(out.slots[i].appendWire(nil)), false)
		}

		for _, r := range order {
			if want := plain.run(r.Wire); string(r.Reply) != string(want) {
				t.Fatalf("seed %d: %q got %q, want %q", seed, r.Wire, r.Reply, want)
			}
			if r.Merged {
				merges++
			}
		}
		for _, sent := range clients {
			ran := slices.DeleteFunc(slices.Clone(order), func(r *Request) bool { return !slices.Contains(sent, r) })
			if !slices.Equal(ran, sent) {
				t.Fatalf("seed %d: a client's requests were lost or reordered", seed)
			}
		}
		if fmt.Sprint(merged) != fmt.Sprint(plain) {
			t.Fatalf("seed %d: left %v, want %v", seed, merged, plain)
		}
	}
	if merges < 2000 {
		t.Errorf("only %d requests merged", merges)
	}
}

func TestASumThatOverflowsIsHandedBack(t *testing.T) {
	var out outgoing
	var done finished
	add := Merge{Kind: MergeAdd, Key: []byte("k"), Delta: 1}
	out.add([]*Request{{Merge: add, Owner: &done}, {Merge: add, Owner: &done}})
	out.slots[0].share(resp.Errorf("ERR increment or decrement would overflow"), false)
	if len(done) != 2 || done[0].Cause != Unmerged || done[1].Outcome != NotSent || done[1].Merge.Kind != 0 {
		t.Errorf("got %+v", done)
	}
}
