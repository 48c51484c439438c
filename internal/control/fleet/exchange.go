package fleet

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/heatsink/heatsink/heat"
	"github.com/heatsink/heatsink/internal/control/state"
)

const (
	// Interval is how often a node should publish.
	Interval = time.Second
	// MaxAge is how long a report counts. A node that dies is out of the sums after that.
	MaxAge = 5 * time.Second

	maxReport = 8 << 20
)

// Exchange publishes this node's reports and reads the others'. It is safe for concurrent use.
type Exchange struct {
	store *state.Store
	table state.Table[[]byte] // gzipped JSON, since etcd keeps every version for minutes
	id    string

	mu      sync.Mutex
	decoded map[string]state.Record[Report] // by node, so that each report is decoded once
}

// NewExchange returns the exchange of the node with this unique id.
func NewExchange(store *state.Store, id string) *Exchange {
	return &Exchange{store: store, table: state.NewTable[[]byte](store, "live/reports", 1), id: id}
}

// Publish shows the other nodes the head of a report.
func (e *Exchange) Publish(ctx context.Context, r Report) error {
	kept := map[string]bool{}
	for by, limit := range map[string]int{"requests": 100, "writes": 25, "bytes": 25} {
		for _, k := range best(r.Load.Keys, by, limit) {
			kept[k.Key] = true
		}
	}
	dropped := func(k heat.KeyLoad) bool { return !kept[k.Key] }
	r.Load.Keys = slices.DeleteFunc(slices.Clone(r.Load.Keys), dropped)
	r.WouldSave.Keys = slices.DeleteFunc(slices.Clone(r.WouldSave.Keys), dropped)
	r.Actions = maps.Clone(r.Actions)
	maps.DeleteFunc(r.Actions, func(key string, _ []string) bool { return !kept[key] })

	packed, err := pack(r)
	if err != nil {
		return err
	}
	return e.store.Commit(ctx, e.table.Put(e.id, packed).WithTTL(MaxAge))
}

// Withdraw removes this node's report ahead of its expiry.
func (e *Exchange) Withdraw(ctx context.Context) error {
	return e.store.Commit(ctx, e.table.Delete(e.id))
}

// Others returns the other nodes' current reports. If some cannot be read, it returns the rest with the error.
func (e *Exchange) Others(now time.Time) ([]Report, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	records, err := e.table.List("")
	var reports []Report
	decoded := make(map[string]state.Record[Report], len(records))
	for _, record := range records {
		age := now.Sub(record.Seen)
		if record.Key == e.id || age > MaxAge {
			continue
		}
		known := e.decoded[record.Key]
		if known.Rev != record.Rev {
			known = state.Record[Report]{Rev: record.Rev}
			if bad := unpack(record.Value, &known.Value); bad != nil {
				err = errors.Join(err, bad)
				continue
			}
		}
		known.Value.Node.AgeSeconds = max(age, 0).Seconds()
		decoded[record.Key], reports = known, append(reports, known.Value)
	}
	e.decoded = decoded
	return reports, err
}

func pack(r any) ([]byte, error) {
	var packed bytes.Buffer
	zip := gzip.NewWriter(&packed)
	err := errors.Join(json.NewEncoder(zip).Encode(r), zip.Close())
	return packed.Bytes(), err
}

func unpack(packed []byte, r any) error {
	zip, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return err
	}
	return json.NewDecoder(io.LimitReader(zip, maxReport)).Decode(r)
}
