// Package tournament merges sorted streams of byte keys with a tree of losers,
// which takes one comparison a level where a heap takes two.
package tournament

import "bytes"

// Tree knows which stream has the first key. A nil key marks a stream that has
// ended. Of equal keys, the stream with the lowest index comes first.
type Tree struct {
	keys  [][]byte
	nodes []int // nodes[0] is the winner; each other holds the loser of its match
	order int   // what bytes.Compare says of a key that comes before another
}

// New starts a merge from each stream's first key, and keeps the slice.
func New(keys [][]byte, reverse bool) *Tree {
	if len(keys) == 0 {
		keys = [][]byte{nil}
	}
	t := &Tree{keys: keys, nodes: make([]int, len(keys)), order: -1}
	if reverse {
		t.order = 1
	}
	t.nodes[0] = t.play(1)
	return t
}

// play fills in the matches below node and returns their winner.
func (t *Tree) play(node int) int {
	if node >= len(t.keys) {
		return node - len(t.keys)
	}
	winner, loser := t.play(2*node), t.play(2*node+1)
	if t.before(loser, winner) {
		winner, loser = loser, winner
	}
	t.nodes[node] = loser
	return winner
}

func (t *Tree) before(i, j int) bool {
	a, b := t.keys[i], t.keys[j]
	if a == nil || b == nil {
		return a != nil
	}
	c := bytes.Compare(a, b)
	return c == t.order || c == 0 && i < j
}

// First returns the stream whose key comes first. The key is nil once all have ended.
func (t *Tree) First() (stream int, key []byte) { return t.nodes[0], t.keys[t.nodes[0]] }

// Advance gives the next key of the stream that First returned.
func (t *Tree) Advance(key []byte) {
	winner := t.nodes[0]
	t.keys[winner] = key
	for node := (winner + len(t.keys)) / 2; node > 0; node /= 2 {
		if t.before(t.nodes[node], winner) {
			winner, t.nodes[node] = t.nodes[node], winner
		}
	}
	t.nodes[0] = winner
}
