// Package cost estimates whose requests take a shard's time.
//
// A cost is a share of one shard's time: 0.7 is 700 ms of each second. It has two parts. [Carrying] is what any
// request and its bytes take, and follows from counts that are kept anyway. The rest is the time that Redis spends
// running the few calls that are large or slow, which a [Meter] finds and adds up in a [Report].
package cost

import (
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// About what Redis takes on a current server.
const (
	perRequest = 2 * time.Microsecond
	perElement = 100 * time.Nanosecond
	perKiB     = 500 * time.Nanosecond
)

// Carrying returns the cost of a load if none of its commands were slow, and the part of it that was saved.
func Carrying(l heat.Load) (cost, saved float64) {
	if l.Requests() <= 0 {
		return 0, 0
	}
	cost = l.Requests()*perRequest.Seconds() + l.Bytes/1024*perKiB.Seconds()
	return cost, cost * min(1, l.Saved/l.Requests())
}

// OfElements is about how long Redis takes to go through so many elements.
func OfElements(n int64) time.Duration { return time.Duration(n) * perElement }

// elements counts a reply's values, without reading past its start.
func elements(reply resp.Raw) int {
	if len(reply) == 0 || reply[0] == '$' {
		return 0
	}
	const bytesEach = 24
	n, values := reply.Body()
	if kind := values.Kind(); kind == '*' || kind == '%' {
		return len(reply) / bytesEach
	}
	return n
}
