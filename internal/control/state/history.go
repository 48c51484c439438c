package state

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/heatsink/heatsink/internal/clock"
)

const (
	surveyEvery = 10 * time.Second
	// sharedFor is for how many spells of KeepHistory an etcd counts as shared once another's key was
	// seen in it. Locks and queues leave no key for a while, and their owners still need the history.
	sharedFor = 12
	// compactedFor is how long after a compaction we trust that another will come.
	compactedFor = time.Hour
	// defaultQuota is etcd's, for one that does not say.
	defaultQuota = 2 << 30
)

// history keeps nodes' writes from filling etcd, which holds every version of a key until someone
// compacts, and at its quota refuses everyone's writes. Compaction is for all keys at once, so
// in an etcd that others use too it is not ours to do. There, writes slow down as it fills.
type history struct {
	opts EtcdOptions
	log  *slog.Logger
	web  *http.Client
	slow atomic.Pointer[slowdownError] // nil at full speed

	// Owned by keep.
	mark                            int64 // a revision that etcd had at markedAt
	markedAt, sharedAt, compactedAt time.Time
}

func newHistory(opts EtcdOptions, log *slog.Logger) *history {
	transport := &http.Transport{TLSClientConfig: opts.TLS.Clone(), DisableKeepAlives: true}
	return &history{opts: opts, log: log, web: &http.Client{Transport: transport}}
}

type slowdownError struct {
	factor int
	full   float64
}

func (e *slowdownError) Error() string {
	return fmt.Sprintf("etcd is %.0f%% full, so nodes report %d times less often: "+
		"have etcd compact its history with --auto-compaction-retention, or set etcd_compact: true",
		100*e.full, e.factor)
}

func (h *history) slowdown() (int, error) {
	if why := h.slow.Load(); why != nil {
		return why.factor, why
	}
	return 1, nil
}

// slowdownAt returns the factor for an etcd that is this full. It doubles twenty times between the knee
// and the quota, so each step takes twice as long to fill as the last, and the end is never reached.
func slowdownAt(full float64, compacted bool) int {
	knee := 0.5
	if compacted {
		knee = 0.8 // what it holds is then mostly not history
	}
	if full < knee {
		return 1
	}
	return 2 << int(20*(min(full, 1)-knee)/(1-knee))
}

// keep looks after etcd until ctx ends.
func (h *history) keep(ctx context.Context, client *clientv3.Client) error {
	every := min(cmp.Or(h.opts.KeepHistory, surveyEvery), surveyEvery)
	for wait := time.Duration(0); clock.Sleep(ctx, wait) == nil; wait = max(every, retryEvery) {
		request, cancel := context.WithTimeout(ctx, requestTimeout)
		h.survey(request, client)
		cancel()
	}
	return ctx.Err()
}

func (h *history) survey(ctx context.Context, client *clientv3.Client) {
	key, now := h.opts.Prefix+fleetKey, time.Now()
	current, err := client.Get(ctx, key, clientv3.WithCountOnly())
	if err != nil {
		return // the probe reports an etcd that is away
	}
	if h.mayCompact(ctx, client) && h.mark > 0 && now.Sub(h.markedAt) >= h.opts.KeepHistory {
		_, err := client.Compact(ctx, h.mark+1)
		needless := errors.Is(err, rpctypes.ErrCompacted) || errors.Is(err, rpctypes.ErrFutureRev)
		if err != nil && !needless && ctx.Err() == nil {
			h.log.Warn("cannot compact etcd's history", "error", err)
			h.markedAt = now
		}
	}
	_, err = client.Get(ctx, key, clientv3.WithCountOnly(), clientv3.WithRev(h.mark))
	if errors.Is(err, rpctypes.ErrCompacted) {
		h.mark, h.compactedAt = 0, now
	}
	if h.mark == 0 || h.mark > current.Header.Revision {
		h.mark, h.markedAt = current.Header.Revision, now
	}

	for _, endpoint := range h.opts.Endpoints {
		full, err := h.fullness(ctx, client, endpoint)
		if err == nil {
			h.setSlowdown(&slowdownError{slowdownAt(full, now.Sub(h.compactedAt) < compactedFor), full})
			return
		}
	}
}

func (h *history) setSlowdown(next *slowdownError) {
	before, _ := h.slowdown()
	switch {
	case next.factor == 1 && before > 1:
		h.log.Info("etcd has room again; reports are at their usual pace")
	case next.factor > before:
		h.log.Warn("slowing reports", "error", next)
	}
	if next.factor == 1 {
		next = nil
	}
	h.slow.Store(next)
}

// mayCompact reports whether we are to compact: because the user says so, or nobody else uses this etcd.
func (h *history) mayCompact(ctx context.Context, client *clientv3.Client) bool {
	if h.opts.KeepHistory == 0 || h.opts.CompactShared {
		return h.opts.KeepHistory > 0
	}
	memory := sharedFor * h.opts.KeepHistory
	if time.Since(h.sharedAt) < memory/2 {
		return false // counting the keys of a large etcd is not cheap
	}
	const first, last = "\x00", "\x00" // as etcd spells them in a range
	for _, outside := range [][2]string{{first, h.opts.Prefix}, {clientv3.GetPrefixRangeEnd(h.opts.Prefix), last}} {
		found, err := client.Get(ctx, outside[0], clientv3.WithRange(outside[1]), clientv3.WithCountOnly())
		// A user that may not look outside its prefix was given it for a reason.
		shared := errors.Is(err, rpctypes.ErrPermissionDenied) || err == nil && found.Count > 0
		if shared && time.Since(h.sharedAt) >= memory {
			h.log.Warn("etcd is shared with others, so Heatsink does not compact it; " +
				"unless etcd compacts by itself, nodes will report less often once it is half full")
		}
		if shared {
			h.sharedAt = time.Now()
		}
		if shared || err != nil {
			return false
		}
	}
	return time.Since(h.sharedAt) >= memory
}

// fullness returns the part of a member's quota that is in use. Before etcd 3.6 only
// the metrics have the quota, and from 3.6 only root may ask for the status.
func (h *history) fullness(ctx context.Context, client *clientv3.Client, endpoint string) (float64, error) {
	metrics := h.metrics(ctx, endpoint)
	used, quota := metrics["etcd_mvcc_db_total_size_in_use_in_bytes"], metrics["etcd_server_quota_backend_bytes"]
	if used == 0 {
		status, err := client.Status(ctx, endpoint)
		if err != nil {
			return 0, err
		}
		used, quota = float64(status.DbSizeInUse), float64(status.DbSizeQuota)
	}
	if quota <= 0 {
		quota = defaultQuota
	}
	return used / quota, nil
}

// metrics returns those that a member serves on its client port, if any.
func (h *history) metrics(ctx context.Context, endpoint string) map[string]float64 {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, endpoint+"/metrics", nil)
	if err != nil {
		return nil
	}
	resp, err := h.web.Do(req)
	if err != nil {
		return nil
	}
	defer resp.Body.Close()
	all := map[string]float64{}
	for lines := bufio.NewScanner(http.MaxBytesReader(nil, resp.Body, 8<<20)); lines.Scan(); {
		name, value, _ := strings.Cut(lines.Text(), " ")
		all[name], _ = strconv.ParseFloat(value, 64)
	}
	return all
}
