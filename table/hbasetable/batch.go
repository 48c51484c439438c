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

// mutate puts or deletes distinct rows, with the server's timestamp.
func (h *handle) mutate(ctx context.Context, kind mutationKind, rows []engine.Row) error {
	return h.multi(ctx, rows, func(b *batch, row engine.Row) *pb.Action {
		b.cells = h.appendCells(b.cells, row, nil, 0)
		return &pb.Action{Mutation: mutation(kind, row)}
	}, nil)
}

// getRaw reads distinct rows as get says, markers included, and returns their cells by key.
func (h *handle) getRaw(ctx context.Context, rows []engine.Row, get *pb.Get) (map[string][]hfile.Cell, error) {
	found, attributes := map[string][]hfile.Cell{}, raw()
	err := h.multi(ctx, rows, func(_ *batch, row engine.Row) *pb.Action {
		return &pb.Action{Get: &pb.Get{
			Row: row.Key, Attribute: attributes,
			Column: get.Column, TimeRange: get.TimeRange, MaxVersions: get.MaxVersions, Filter: get.Filter,
		}}
	}, func(c hfile.Cell) { found[string(c.Row)] = append(found[string(c.Row)], c) })
	return found, err
}

// An asker returns the action for a row, and adds any cells that it needs to the batch.
type asker func(*batch, engine.Row) *pb.Action

// multi sends each server its rows, and then again those that failed. It calls
// got, one call at a time, with each cell that comes back.
func (h *handle) multi(ctx context.Context, pending []engine.Row, ask asker, got func(hfile.Cell)) error {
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
	server   string
	request  pb.MultiRequest
	cells    []byte
	keyBytes int
	rows     []engine.Row // an action's index is its place here
	reply    []hfile.Cell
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
		n := len(b.request.RegionAction)
		if n == 0 || !bytes.Equal(b.request.RegionAction[n-1].Region.Value, region.Name) {
			b.request.RegionAction = append(b.request.RegionAction, &pb.RegionAction{Region: region.Specifier()})
		}
		last := b.request.RegionAction[len(b.request.RegionAction)-1]
		action := ask(b, row)
		action.Index = new(uint32(len(b.rows)))
		last.Action, b.rows, b.keyBytes = append(last.Action, action), append(b.rows, row), b.keyBytes+len(row.Key)
		if len(b.rows) >= batchRows || max(len(b.cells), b.keyBytes) >= batchBytes {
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
	call := &hbase.Call{
		Service: hbase.ClientService, Method: "Multi", Request: &b.request, Response: &response, Cells: b.cells,
	}
	if err := client.Send(ctx, b.server, call); err != nil {
		return b.rows, err
	}
	applied := make([]bool, len(b.rows))
	var results pb.Result
	for _, region := range response.RegionActionResult {
		for _, result := range region.ResultOrException {
			results.Cell = append(results.Cell, result.Result.GetCell()...)
			if i := int(result.GetIndex()); i < len(applied) {
				applied[i] = region.Exception == nil && result.Exception == nil
			}
		}
	}
	b.reply, err = hbase.ResultCells(&results, call.ReplyCells)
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
	unanswered := hbase.Transient(errors.New("a region server did not answer for every row"))
	return failed, cmp.Or(multiError(&response), unanswered)
}

// multiError returns an exception from a response: if there is one, one that cannot be retried.
func multiError(response *pb.MultiResponse) (err error) {
	note := func(e *pb.NameBytesPair) {
		if e != nil && (err == nil || hbase.Retryable(err)) {
			err = hbase.NewException(e.GetName(), string(e.Value))
		}
	}
	for _, region := range response.RegionActionResult {
		note(region.Exception)
		for _, result := range region.ResultOrException {
			note(result.Exception)
		}
	}
	return err
}
