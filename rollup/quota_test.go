package rollup

import (
	"fmt"
	"testing"
	"time"
)

func TestQuotaStaysBounded(t *testing.T) {
	q, now := newQuota(10, 500, time.Hour), time.Now()
	admitted := func(bucket int64, keys int) (n int) {
		for i := range keys {
			if q.admit(groupKey{fmt.Sprint(i), bucket}, 0, "v", now) {
				n++
			}
		}
		if q.values > 500 || len(q.buckets) > 5 {
			t.Fatalf("it holds %d values in %d buckets", q.values, len(q.buckets))
		}
		return n
	}
	if first, next := admitted(1, 600), admitted(2, 300); first != 500 || next != 300 {
		t.Errorf("it admitted %d, and %d in the next bucket", first, next)
	}
	for bucket := range int64(100) {
		admitted(bucket, 1)
	}
	now = now.Add(2 * time.Hour)
	if admitted(200, 1); q.values != 1 {
		t.Errorf("it holds %d values of idle buckets", q.values-1)
	}
}
