package hbasetable

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"sync"

	"github.com/tsuna/gohbase/pb"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// A request ends at either size, which are those of HBase's own client and of its warning.
const (
	batchBytes = 2 << 20
	batchRows  = 5000
	// batchesInFlight bounds one call's concurrent requests.
	batchesInFlight = 8
)

func (h *handle) Put(ctx context.Context, rows []engine.Row) error {
	return h.mutate(ctx, pb.MutationProto_PUT, rows)
}

func (h *handle) Delete(ctx context.Context, keys [][]byte) error {
	defer settle()
	rows := make([]engine.Row, len(keys))
	for i, key := range keys {
		rows[i].Key = key
	}
	return h.mutate(ctx, pb.MutationProto_DELETE, rows)
}

// mutate sends each server its rows, and then again those that were not applied.
func (h *handle) mutate(ctx context.Context, kind pb.MutationProto_MutationType, rows []engine.Row) error {
	pending := distinct(rows)
	return h.client.Retry(ctx, h.name, func() error {
		regions, err := h.regions(ctx)
		if err != nil {
			return err
		}
		var (
			group   errgroup.Group
			mu      sync.Mutex
			again   []engine.Row
			because error
		)
		group.SetLimit(batchesInFlight)
		h.eachBatch(kind, pending, regions, func(b *batch) {
			group.Go(func() error {
				failed, err := b.send(ctx, h.client)
				if !hbase.Retryable(err) {
					return err
				}
				mu.Lock()
				defer mu.Unlock()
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
	request pb.MultiRequest
	cells   []byte
	rows    []engine.Row // an action's index is its place here
}

// eachBatch cuts sorted rows into batches.
func (h *handle) eachBatch(kind pb.MutationProto_MutationType, rows []engine.Row, regions []hbase.Region, send func(*batch)) {
	filling := map[string]*batch{}
	for _, row := range rows {
		region := regions[hbase.Locate(regions, row.Key)]
		b := filling[region.Server]
		if b == nil {
			b = &batch{server: region.Server}
			filling[b.server] = b
		}
		if n := len(b.request.RegionAction); n == 0 || !bytes.Equal(b.request.RegionAction[n-1].Region.Value, region.Name) {
			b.request.RegionAction = append(b.request.RegionAction, &pb.RegionAction{Region: region.Specifier()})
		}
		last := b.request.RegionAction[len(b.request.RegionAction)-1]
		last.Action = append(last.Action, &pb.Action{Index: new(uint32(len(b.rows))), Mutation: mutation(kind, row)})
		b.rows, b.cells = append(b.rows, row), h.appendCells(b.cells, row)
		if len(b.rows) >= batchRows || len(b.cells) >= batchBytes {
			delete(filling, b.server)
			send(b)
		}
	}
	for _, b := range filling {
		send(b)
	}
}

// send returns the rows that were not confirmed. The error can be retried only if all of theirs can.
func (b *batch) send(ctx context.Context, client *hbase.Client) (failed []engine.Row, err error) {
	var response pb.MultiResponse
	call := &hbase.Call{Service: hbase.ClientService, Method: "Multi", Request: &b.request, Response: &response, Cells: b.cells}
	if err := client.Send(ctx, b.server, call); err != nil {
		return b.rows, err
	}
	err = hbase.Transient(errors.New("a region server did not answer for every row"))
	note := func(e *pb.NameBytesPair) {
		if e != nil && hbase.Retryable(err) {
			err = hbase.NewException(e.GetName(), string(e.Value))
		}
	}
	applied := make([]bool, len(b.rows))
	for _, region := range response.RegionActionResult {
		note(region.Exception)
		for _, result := range region.ResultOrException {
			note(result.Exception)
			if i := int(result.GetIndex()); i < len(applied) {
				applied[i] = region.Exception == nil && result.Exception == nil
			}
		}
	}
	for i, row := range b.rows {
		if !applied[i] {
			failed = append(failed, row)
		}
	}
	if len(failed) == 0 {
		return nil, nil
	}
	return failed, err
}

// mutation describes a change whose cells are in the cell block. A delete with none removes the row.
func mutation(kind pb.MutationProto_MutationType, row engine.Row) *pb.MutationProto {
	return &pb.MutationProto{Row: row.Key, MutateType: &kind, AssociatedCellCount: new(int32(len(row.Cells)))}
}

func (h *handle) appendCells(block []byte, row engine.Row) []byte {
	const serverTime = math.MaxInt64 // asks the server to stamp the cell
	for _, c := range row.Cells {
		family, qualifier := h.schema.split(c.Column)
		block = hbase.AppendCell(block, &hfile.Cell{
			Row: row.Key, Family: []byte(family), Qualifier: []byte(qualifier), Timestamp: serverTime, Type: hfile.Put, Value: c.Value,
		})
	}
	return block
}
