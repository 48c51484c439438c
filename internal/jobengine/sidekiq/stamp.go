package sidekiq

import (
	"time"

	"github.com/tidwall/gjson"

	"github.com/heatsink/heatsink/internal/jobengine"
)

var _ jobengine.Stamper = (*system)(nil)

// EnqueuedAt reads seconds, or since Sidekiq 8 milliseconds.
func (*system) EnqueuedAt(payload []byte) (time.Time, bool) {
	const fewestMillis = 1e11 // As seconds, that is past the year 5000.
	at := gjson.GetBytes(payload, "enqueued_at").Num
	if at < fewestMillis {
		at *= 1000
	}
	return time.UnixMicro(int64(at * 1000)), at > 0 && at < 1000*fewestMillis
}
