package redistier

import (
	"crypto/rand"
	"strconv"
	"strings"
	"sync"

	"github.com/cespare/xxhash/v2"

	"github.com/heatsink/heatsink/shard"
	"github.com/heatsink/heatsink/shield"
	"github.com/heatsink/heatsink/shield/internal/breaker"
)

// copies is no option: an instance that believed in fewer would leave some undeleted.
const copies = 8

// A place is where one entry is stored.
type place struct {
	*node
	key    string
	health *breaker.Breaker
}

// place returns where the original (number 0) or a copy of key is.
//
// Left to their hashes, eight names fall unevenly on eight nodes, and all on one
// if the key has a {tag}. So each name starts with a tag that chooses its slot,
// and the slots are an eighth of the range apart.
func (t *Tier) place(key string, number int) place {
	slot := (int(xxhash.Sum64String(key)%shard.Slots) + number*shard.Slots/copies) % shard.Slots
	n := t.nodes[t.slots.Index(slot)]
	return place{n, "shield:{" + tags()[slot] + "}:" + key + "#" + strconv.Itoa(number), n.healthOf(slot)}
}

// tags has, for each slot, the first number in base 36 that falls in it.
var tags = sync.OnceValue(func() *[shard.Slots]string {
	var tags [shard.Slots]string
	var buf [16]byte
	for n, missing := int64(0), len(tags); missing > 0; n++ {
		tag := strconv.AppendInt(buf[:0], n, 36)
		if slot := shard.Slot(tag); tags[slot] == "" {
			tags[slot] = string(tag)
			missing--
		}
	}
	return &tags
})

// An entry is a stored string: the format's version, a letter for its kind, and
// the rest. One of another version counts as missing.
type entry string

const (
	valuePrefix       = "1v"
	leasePrefix       = "1l"
	absent      entry = "1n"
)

func valueEntry(value []byte) entry { return entry(valuePrefix + string(value)) }
func newLease() entry               { return entry(leasePrefix + rand.Text()) }

func (e entry) isLease() bool  { return strings.HasPrefix(string(e), leasePrefix) }
func (e entry) isAnswer() bool { return e == absent || strings.HasPrefix(string(e), valuePrefix) }

func (e entry) answer() ([]byte, error) {
	if e == absent {
		return nil, shield.ErrNotFound
	}
	return []byte(e[len(valuePrefix):]), nil
}
