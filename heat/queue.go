package heat

// maxLag keeps the requests that wait in a queue to this fraction of those that make a key hot.
const maxLag = 32

// A queue holds a few keys that a stripe has yet to count. Their buckets are seldom
// in the processor's cache, and it fetches many in the time that it takes for one.
type queue struct {
	entries  [16]entry
	n        int
	requests int64
	fetched  uint16 // keeps the compiler from dropping the fetches
}

func (q *queue) add(hash uint64, key []byte, shard string, c counts) {
	e := &q.entries[q.n]
	e.counts, e.hash, e.shard = c, hash, shard
	e.key = append(e.key[:0], key[:min(len(key), maxKeyLen+1)]...)
	q.n++
	q.requests += c.requests()
}

// take empties the queue, and fetches its keys' buckets. The entries are good until the next add.
func (q *queue) take(buckets *[bucketCount]bucket) []entry {
	taken := q.entries[:q.n]
	for i := 0; i < len(taken) && buckets != nil; i++ {
		q.fetched += buckets[taken[i].hash%bucketCount][0].tag
	}
	q.n, q.requests = 0, 0
	return taken
}
