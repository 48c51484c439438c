// Package twemproxy places keys on servers exactly as twemproxy does. It does no I/O.
package twemproxy

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
)

// The values of a pool's distribution that give a key one server.
const (
	Ketama = "ketama"
	Modula = "modula"
)

// MaxServers bounds a pool, which each signpost lists.
const MaxServers = 1000

// A Pool is the settings that decide where keys go.
type Pool struct {
	Hash         string `json:"hash"`
	Distribution string `json:"distribution"`
	Tag          Tag    `json:"hash_tag,omitempty"`
	// UnsignedChar is how twemproxy is built for Linux on Arm.
	UnsignedChar bool     `json:"unsigned_char,omitempty"`
	Servers      []Server `json:"servers"`
}

// A Server is one line of a pool's servers. Several may lead to one shard.
type Server struct {
	// Label is what twemproxy hashes and sorts by: the server's name, or else its address.
	Label  string `json:"label"`
	Weight uint32 `json:"weight"`
	Shard  string `json:"shard"`
}

// CompareLabels orders servers as twemproxy does: the shorter label first.
func CompareLabels(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) }

// A Tag is two bytes that mark the part of a key which places it, or is empty.
type Tag string

// Of returns the tagged part of a key, or the key if it has none.
func (t Tag) Of(key []byte) []byte {
	if len(t) != 2 {
		return key
	}
	open := bytes.IndexByte(key, t[0])
	if open < 0 {
		return key
	}
	if n := bytes.IndexByte(key[open+1:], t[1]); n > 0 {
		return key[open+1:][:n]
	}
	return key
}

// A Ring gives each key a shard. It never changes.
type Ring struct {
	pool Pool
	hash func([]byte) uint32
	// A key goes to the first point at or above its hash. Under modula, the hash is first taken modulo span.
	points []point
	span   uint32
}

type point struct {
	at     uint32
	server uint16
}

// NewRing checks a pool and lays it out. The order of its servers does not matter.
func NewRing(p Pool) (*Ring, error) {
	p.Servers = slices.Clone(p.Servers)
	slices.SortFunc(p.Servers, func(a, b Server) int { return CompareLabels(a.Label, b.Label) })
	r := &Ring{pool: p, hash: hashes[int8]()[p.Hash]}
	if p.UnsignedChar {
		r.hash = hashes[uint8]()[p.Hash]
	}
	var total uint64
	for _, s := range p.Servers {
		total += uint64(s.Weight)
	}
	switch {
	case r.hash == nil:
		return nil, fmt.Errorf("there is no hash %q", p.Hash)
	case len(p.Servers) > MaxServers:
		return nil, fmt.Errorf("there are %d servers, and the limit is %d", len(p.Servers), MaxServers)
	case total == 0 || total > math.MaxUint32:
		return nil, errors.New("the servers' weights must add up to between 1 and 4,294,967,295")
	case p.Distribution == Ketama:
		r.layKetama(float32(total))
	case p.Distribution == Modula:
		r.layModula()
	default:
		return nil, fmt.Errorf("there is no distribution %q", p.Distribution)
	}
	return r, nil
}

func (r *Ring) layKetama(totalWeight float32) {
	const digestsEach = 40
	for i, s := range r.pool.Servers {
		// Each step rounds to float32, as in twemproxy. So 25 equal servers get 39 digests each.
		share := float32(s.Weight) / totalWeight
		digests := int(float32(float32(share*digestsEach) * float32(len(r.pool.Servers))))
		for n := range digests {
			for _, at := range md5Words(fmt.Appendf(nil, "%s-%d", s.Label, n)) {
				r.points = append(r.points, point{at, uint16(i)})
			}
		}
	}
	slices.SortStableFunc(r.points, func(a, b point) int { return cmp.Compare(a.at, b.at) })
}

func (r *Ring) layModula() {
	for i, s := range r.pool.Servers {
		if s.Weight > 0 {
			r.span += s.Weight
			r.points = append(r.points, point{r.span - 1, uint16(i)})
		}
	}
}

// Owner returns the name of the key's shard. It does not allocate.
func (r *Ring) Owner(key []byte) string {
	var h uint32
	if len(key) > 0 {
		h = r.hash(r.pool.Tag.Of(key))
	}
	if r.span > 0 {
		h %= r.span
	}
	i, _ := slices.BinarySearchFunc(r.points, h, func(p point, h uint32) int { return cmp.Compare(p.at, h) })
	if i == len(r.points) {
		i = 0
	}
	return r.pool.Servers[r.points[i].server].Shard
}

// Pool returns what the ring was made from, which must not be changed.
func (r *Ring) Pool() Pool { return r.pool }

// Shards returns the names of the ring's shards, sorted.
func (r *Ring) Shards() []string {
	var names []string
	for _, s := range r.pool.Servers {
		names = append(names, s.Shard)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Equal reports whether both rings were made from the same pool, or both are nil.
func (r *Ring) Equal(other *Ring) bool {
	if r == nil || other == nil {
		return r == other
	}
	return reflect.DeepEqual(r.pool, other.pool)
}

// MarshalJSON implements [json.Marshaler].
func (r *Ring) MarshalJSON() ([]byte, error) { return json.Marshal(r.pool) }

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Ring) UnmarshalJSON(data []byte) error {
	var p Pool
	if err := json.Unmarshal(data, &p); err != nil {
		return err
	}
	made, err := NewRing(p)
	if err == nil {
		*r = *made
	}
	return err
}
