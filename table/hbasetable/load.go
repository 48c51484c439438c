package hbasetable

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/internal/async"
	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// loadRounds is how often rows are written again because their region changed, as in HBase's own tool.
const loadRounds = 10

var errRegionChanged = errors.New("its regions keep changing")

func (h *handle) CanLoad(ctx context.Context) error {
	for _, f := range h.schema.descriptor.ColumnFamilies {
		if attribute(f.Attributes, "ENCRYPTION") != "" {
			return fmt.Errorf("family %q has ENCRYPTION set, and a bulk load would store its rows in the clear", f.Name)
		}
	}
	return h.withStaging(ctx, func(staging) error { return nil })
}

// Load writes every file before it hands over the first, which keeps short the
// time in which a part is visible. Rows whose region has split by then are
// written again for the new regions.
func (h *handle) Load(ctx context.Context, load engine.Load) error {
	return h.withStaging(ctx, func(dir staging) error {
		l := &loader{handle: h, load: load, dir: dir, timestamp: dir.made.UnixMilli()}
		l.mayBeAhead = !load.Versions && !h.untouched(ctx)
		todo := []part{{}}
		var last error // why the latest part was not loaded
		for range loadRounds {
			parts, err := l.plan(ctx, todo)
			if err == nil {
				err = async.Each(ctx, parts, min(runtime.GOMAXPROCS(0), engine.MaxWriters), l.write)
			}
			if err == nil {
				err = async.Each(ctx, parts, engine.MaxWriters, l.handOver)
			}
			if err != nil {
				return unknownIfLost(err, slices.Concat(todo, parts))
			}
			todo = slices.DeleteFunc(parts, func(p part) bool { return p.again == nil })
			if len(todo) == 0 {
				return nil
			}
			last, l.load.Written = todo[0].again, func(int64) {} // these rows have been counted
		}
		return unknownIfLost(last, todo)
	})
}

// unknownIfLost says so if rows that were not reported as loaded may have been.
func unknownIfLost(err error, parts []part) error {
	if slices.ContainsFunc(parts, func(p part) bool { return p.lost }) {
		return fmt.Errorf("%w: %w", engine.ErrUnknown, err)
	}
	return err
}

type loader struct {
	*handle
	load       engine.Load
	dir        staging
	timestamp  int64 // of every cell that has nothing ahead of it
	mayBeAhead bool
	// refused is set once a server has refused files without saying why.
	refused atomic.Bool
	parts   int // so far, for naming files
}

// part is the rows of a span, which lay in one region when it was planned.
type part struct {
	engine.Span
	file     string   // the name, in the directory of each family
	families []string // that it has cells in
	rows     int64

	again error // why it must be planned and written again
	lost  bool  // whether a request to load it got no answer
}

// plan cuts ranges at the bounds of the regions as they are now.
func (l *loader) plan(ctx context.Context, ranges []part) (parts []part, err error) {
	splits, err := l.Splits(ctx)
	for _, whole := range ranges {
		for _, span := range whole.Cut(splits) {
			l.parts++
			parts = append(parts, part{Span: span, file: fmt.Sprintf("%08x", l.parts)})
		}
	}
	return parts, err
}

// handOver asks the part's region to take its files, which it does atomically.
func (l *loader) handOver(ctx context.Context, p *part) error {
	if p.rows == 0 {
		return nil
	}
	const bulkToken = 5 // a field that came after gohbase
	return l.at(ctx, p.From, func(r hbase.Region) error {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if len(r.End) > 0 && (len(p.To) == 0 || bytes.Compare(p.To, r.End) > 0) {
			p.again = errRegionChanged
			return nil
		}
		request := hbase.With(&pb.BulkLoadHFileRequest{Region: r.Specifier(), AssignSeqNum: new(true)},
			wire.Builder(nil).Bytes(bulkToken, []byte(l.dir.location)))
		for _, family := range p.families {
			request.FamilyPath = append(request.FamilyPath, &pb.BulkLoadHFileRequest_FamilyPath{
				Family: []byte(family), Path: new(l.dir.location + "/" + family + "/" + p.file),
			})
		}
		// Once it is sent, wait for the answer even if interrupted, so as to say what was loaded.
		var response pb.BulkLoadHFileResponse
		err := l.client.Send(context.WithoutCancel(ctx), r.Server,
			&hbase.Call{Service: hbase.ClientService, Method: "BulkLoadHFile", Request: request, Response: &response})
		switch {
		case hbase.Lost(err): // the files may be gone; the same cells loaded twice do no harm
			p.again, p.lost = err, true
		case err != nil:
			return err
		case response.GetLoaded():
			l.load.Loaded(p.rows)
		default:
			l.refused.Store(true)
			p.again = fmt.Errorf("%s would not load files into region %q; its log says why", r.Server, r.Name)
		}
		return nil
	})
}
