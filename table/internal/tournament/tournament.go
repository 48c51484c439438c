// Package tournament merges sorted streams of byte keys with a tree of losers,
// which takes one comparison a level where a heap takes two.
package tournament

import (
	"bytes"
	"encoding/binary"
	"math"
	"math/bits"
)

// Head is the first 16 bytes of a key. It settles most comparisons without a
// visit to the key, which is seldom in the merging processor's cache.
type Head struct{ hi, lo uint64 }

// HeadOf returns a key's head, padded with zeros.
func HeadOf(key []byte) Head {
	var padded [16]byte
	if len(key) < len(padded) {
		copy(padded[:], key)
		key = padded[:]
	}
	return Head{binary.BigEndian.Uint64(key), binary.BigEndian.Uint64(key[8:])}
}

// Tree knows which stream has the first key. A nil key marks a stream that has
// ended. Of equal keys, the stream with the lowest index comes first.
type Tree struct {
	keys  [][]byte
	heads []Head // in the order of the merge, whichever way it runs
	nodes []int  // nodes[0] is the winner; each other holds the loser of its match
	flip  uint64 // all ones in reverse
}

// New starts a merge from each stream's first key, and keeps the slice.
func New(keys [][]byte, reverse bool) *Tree {
	if len(keys) == 0 {
		keys = [][]byte{nil}
	}
	t := &Tree{keys: keys, heads: make([]Head, len(keys)), nodes: make([]int, len(keys))}
	if reverse {
		t.flip = math.MaxUint64
	}
	for i, key := range keys {
		t.set(i, key, HeadOf(key))
	}
	t.nodes[0] = t.play(1)
	return t
}

func (t *Tree) set(stream int, key []byte, head Head) {
	t.keys[stream], t.heads[stream] = key, Head{head.hi ^ t.flip, head.lo ^ t.flip}
	if key == nil {
		t.heads[stream] = Head{math.MaxUint64, math.MaxUint64}
	}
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
	if c := bytes.Compare(a, b); c != 0 {
		return c < 0 == (t.flip == 0)
	}
	return i < j
}

// First returns the stream whose key comes first. The key is nil once all have ended.
func (t *Tree) First() (stream int, key []byte) { return t.nodes[0], t.keys[t.nodes[0]] }

// Advance gives the next key of the stream that First returned, with its head.
func (t *Tree) Advance(key []byte, head Head) {
	winner := t.nodes[0]
	t.set(winner, key, head)
	for node := (winner + len(t.keys)) / 2; node > 0; node /= 2 {
		rival := t.nodes[node]
		a, b := t.heads[rival], t.heads[winner]
		// Who wins is as good as random, so a branch on it would be mispredicted half the time.
		lo, borrow := bits.Sub64(a.lo, b.lo, 0)
		hi, rivalWins := bits.Sub64(a.hi, b.hi, borrow)
		if hi|lo == 0 && t.before(rival, winner) {
			rivalWins = 1
		}
		swap := (rival ^ winner) & -int(rivalWins)
		t.nodes[node], winner = rival^swap, winner^swap
	}
	t.nodes[0] = winner
}
