package hbasetable

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/tsuna/gohbase/pb"
	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// A request ends at either size, which are those of HBase's own client and of its warning.
const (
	batchBytes = 2 << 20
	batchRows  = 5000
	// batchesInFlight bounds one call's concurrent requests.
	batchesInFlight = 8
)

// Batches are encoded and decoded by field number. Generated messages take
// several allocations for each row, which doubles a writer's CPU time.
//
//	MultiRequest  {1 RegionAction {1 region, 3 Action {1 index, 2 mutation, 3 get}}}
//	MultiResponse {1 RegionActionResult {1 ResultOrException {1 index, 2 result, 3 exception}, 2 exception}}

// mutate puts or deletes distinct rows, with the server's timestamp.
func (h *handle) mutate(ctx context.Context, rows []engine.Row) error {
	const rowField, typeField, cellCountField = 1, 2, 8
	return h.multi(ctx, rows, func(b *batch, row engine.Row) {
		b.cells = h.appendCells(b.cells, row, nil, 0)
		b.inner = b.inner[:0].Bytes(rowField, row.Key).Uint(typeField, uint64(kindOf(row)))
		b.inner = b.inner.Uint(cellCountField, uint64(len(row.Cells)))
		b.action = b.action.Bytes(2, b.inner)
	}, nil)
}

// getRaw reads distinct rows as get says, markers included, and returns their cells by key.
func (h *handle) getRaw(ctx context.Context, rows []engine.Row, get *pb.Get) (map[string][]hfile.Cell, error) {
	const rowField = 1
	get.Attribute = raw()
	found, common := map[string][]hfile.Cell{}, hbase.Encode(get)
	err := h.multi(ctx, rows, func(b *batch, row engine.Row) {
		b.inner = append(b.inner[:0].Bytes(rowField, row.Key), common...)
		b.action = b.action.Bytes(3, b.inner)
	}, func(c hfile.Cell) { found[string(c.Row)] = append(found[string(c.Row)], c) })
	return found, err
}

// An asker completes the batch's action for a row, and adds any cells that it needs.
type asker func(*batch, engine.Row)

// multi sends each server its rows, and then again those that failed. It calls
// got, one call at a time, with each cell that comes back.
func (h *handle) multi(ctx context.Context, pending []engine.Row, ask asker, got func(hfile.Cell)) error {
	return h.retry(ctx, func(regions []hbase.Region) error {
		var (
			group   errgroup.Group
			mu      sync.Mutex
			again   []engine.Row
			because error
		)
		group.SetLimit(batchesInFlight)
		eachBatch(ask, pending, regions, func(b *batch) {
			group.Go(func() error {
				failed, err := b.send(ctx, h.client)
				mu.Lock()
				defer mu.Unlock()
				for _, c := range b.reply {
					got(c)
				}
				if !hbase.Retryable(err) {
					return err
				}
				again, because = append(again, failed...), err
				return nil
			})
		})
		if err := group.Wait(); err != nil {
			return err
		}
		pending = distinct(again)
		return because
	})
}

// distinct sorts rows and joins those with one key, so that no retry can reorder them.
func distinct(rows []engine.Row) []engine.Row {
	order := make([]int, len(rows))
	for i := range order {
		order[i] = i
	}
	slices.SortFunc(order, func(a, b int) int {
		if c := bytes.Compare(rows[a].Key, rows[b].Key); c != 0 {
			return c
		}
		return a - b
	})
	joined := make([]engine.Row, 0, len(rows))
	for len(order) > 0 {
		row := rows[order[0]]
		row.Cells = slices.Clip(row.Cells) // so that appending copies the caller's
		for order = order[1:]; len(order) > 0 && bytes.Equal(rows[order[0]].Key, row.Key); order = order[1:] {
			row.Cells = append(row.Cells, rows[order[0]].Cells...)
		}
		row.Cells = engine.Normalize(row.Cells)
		joined = append(joined, row)
	}
	return joined
}

// batch is one request to one server.
type batch struct {
	server  string
	request wire.Builder
	cells   []byte
	rows    []engine.Row // an action's index is its place here
	reply   []hfile.Cell

	region []byte // the name of the one being filled
	// These are still to be put in the request, each inside the one before.
	actions, action, inner wire.Builder
}

// eachBatch cuts sorted rows into batches.
func eachBatch(ask asker, rows []engine.Row, regions []hbase.Region, send func(*batch)) {
	filling := map[string]*batch{}
	for _, row := range rows {
		region := regions[hbase.Locate(regions, row.Key)]
		b := filling[region.Server]
		if b == nil {
			b = &batch{server: region.Server}
			filling[b.server] = b
		}
		if !bytes.Equal(b.region, region.Name) {
			b.endRegion()
			b.region, b.actions = region.Name, b.actions.Bytes(1, hbase.Encode(region.Specifier()))
		}
		b.action = b.action[:0].Uint(1, uint64(len(b.rows)))
		ask(b, row)
		b.actions, b.rows = b.actions.Bytes(3, b.action), append(b.rows, row)
		if len(b.rows) >= batchRows || max(len(b.cells), len(b.request)+len(b.actions)) >= batchBytes {
			delete(filling, b.server)
			send(b)
		}
	}
	for _, b := range filling {
		send(b)
	}
}

func (b *batch) endRegion() {
	if len(b.actions) > 0 {
		b.request, b.actions = b.request.Bytes(1, b.actions), b.actions[:0]
	}
}

// send returns the rows that were not confirmed. The error can be retried only if all of theirs can.
func (b *batch) send(ctx context.Context, client *hbase.Client) (failed []engine.Row, err error) {
	b.endRegion()
	call := multiCall(hbase.Raw(b.request), b.cells)
	if err := client.Send(ctx, b.server, call); err != nil {
		return b.rows, err
	}
	applied := make([]bool, len(b.rows))
	var results []byte // which, being joined, decode as one
	refusal := eachResult(call, func(index uint64, result []byte) {
		if index < uint64(len(applied)) {
			applied[index], results = true, append(results, result...)
		}
	})
	var inline pb.Result
	if err := proto.Unmarshal(results, &inline); err != nil {
		return nil, err
	}
	b.reply, err = hbase.ResultCells(&inline, call.ReplyCells)
	if err != nil {
		return nil, err
	}
	for i, row := range b.rows {
		if !applied[i] {
			failed = append(failed, row)
		}
	}
	if len(failed) == 0 {
		return nil, nil
	}
	return failed, cmp.Or(refusal, hbase.Transient(errors.New("a region server did not answer for every row")))
}

func multiCall(request proto.Message, cells []byte) *hbase.Call {
	return &hbase.Call{
		Service: hbase.ClientService, Method: "Multi", Request: request, Response: hbase.Raw(nil), Cells: cells,
	}
}

// eachResult calls f for each action of a multiCall that succeeded. It returns
// the exception of another: if there is one, one that cannot be retried.
func eachResult(call *hbase.Call, f func(index uint64, result []byte)) (refusal error) {
	// parse reads a message, and reports whether its field for an exception is empty.
	parse := func(room wire.Message, b []byte, exceptionField protowire.Number) (wire.Message, bool) {
		m, err := room.Reparse(b)
		if exception := m.Bytes(exceptionField); exception != nil {
			pair, _ := wire.Parse(exception) // if it does not parse, it is an exception all the same
			err = hbase.NewException(string(pair.Bytes(1)), string(pair.Bytes(2)))
		}
		if err != nil && (refusal == nil || hbase.Retryable(refusal)) {
			refusal = err
		}
		return m, err == nil
	}
	var region, action wire.Message
	var ok bool
	for _, b := range hbase.Extra(call.Response).All(1) {
		region, ok = parse(region, b, 2)
		if !ok {
			continue
		}
		for _, b := range region.All(1) {
			action, ok = parse(action, b, 3)
			if ok {
				f(action.Uint(1), action.Bytes(2))
			}
		}
	}
	return refusal
}
