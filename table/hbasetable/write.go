package hbasetable

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/tsuna/gohbase/pb"
	"golang.org/x/sync/errgroup"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
	"github.com/heatsink/heatsink/table/internal/wire"
)

const (
	// rowsInFlight bounds one call's concurrent requests for rows that have something ahead.
	rowsInFlight = 32
	// maxMargin bounds how far a counter may move on while a delete overtakes it, in milliseconds.
	maxMargin = 1 << 16
	// reach is how many margins past a moving counter its marker is put.
	reach = 4
)

// Write sends the rows with nothing ahead in batches, and the others one by one.
func (h *handle) Write(ctx context.Context, rows []engine.Row) error {
	over := h.putOver
	if len(rows) > 0 && kindOf(rows[0]) == pb.MutationProto_DELETE {
		over = h.deleteOver
		defer settle()
	}
	rows = distinct(rows)
	found, err := h.lookAhead(ctx, rows)
	if err != nil {
		return err
	}
	var group errgroup.Group
	group.SetLimit(rowsInFlight)
	plain := rows[:0]
	for _, row := range rows {
		if a := found[string(row.Key)]; h.blocks(a, row) {
			group.Go(func() error { return over(ctx, row, a) })
		} else {
			plain = append(plain, row)
		}
	}
	return errors.Join(h.mutate(ctx, plain), group.Wait())
}

// blocks reports whether the server's timestamp may be too low for a put of row or, if it has no cells, a delete.
func (h *handle) blocks(a ahead, row engine.Row) bool {
	if len(a) == 0 {
		return false
	}
	for _, c := range row.Cells {
		if a.floor(h.schema.place(c.Column)) > 0 {
			return true
		}
	}
	_, newest := a.newest()
	return len(row.Cells) == 0 && newest > 0
}

// newest returns the visible column that is furthest ahead.
func (a ahead) newest() (column place, timestamp int64) {
	for at := range a {
		if t := a.visible(at); t > timestamp {
			column, timestamp = at, t
		}
	}
	return column, timestamp
}

// putOver puts a row so that it takes effect over what is ahead.
func (h *handle) putOver(ctx context.Context, row engine.Row, a ahead) error {
	var column place
	var anchor int64
	for _, c := range row.Cells {
		if at := h.schema.place(c.Column); a.visible(at) > anchor {
			column, anchor = at, a.visible(at)
		}
	}
	put := []*pb.MutationProto{mutation(row)}
	if anchor > 0 {
		// The condition holds for any value. It is there for the timestamp that it brings.
		exists := condition(row.Key, column, pb.CompareType_NOT_EQUAL, []byte(rand.Text()))
		done, err := h.mutateRow(ctx, put, h.appendCells(nil, row, a, anchor), exists)
		if done || err != nil {
			return err
		}
		// It has been deleted meanwhile.
		a, err = h.aheadOf(ctx, row)
		if err != nil {
			return err
		}
	}
	_, err := h.mutateRow(ctx, put, h.appendCells(nil, row, a, 0), nil)
	return err
}

// deleteOver deletes the row as usual, and with that each column that is ahead.
// An increment that came first would carry the old sum past the marker, so the
// delete is made only if none has, and otherwise tried again further out.
func (h *handle) deleteOver(ctx context.Context, row engine.Row, a ahead) error {
	const timeRangeField = 6 // of Condition; it came after gohbase
	for margin := int64(0); margin <= maxMargin; margin = max(4*margin, 16) {
		column, newest := a.newest()
		if newest == 0 {
			return h.mutate(ctx, []engine.Row{row})
		}
		// The condition can watch only one column, so the markers reach further for any others in use.
		markers, count := a.markers(row.Key, newest+reach*margin)
		deletes := []*pb.MutationProto{mutation(row), mutation(row)}
		deletes[1].AssociatedCellCount = &count
		nothingLater := hbase.With(condition(row.Key, column, pb.CompareType_EQUAL, nil),
			wire.Builder(nil).Bytes(timeRangeField, hbase.Encode(since(newest+margin+1))))
		done, err := h.mutateRow(ctx, deletes, markers, nothingLater)
		if done || err != nil {
			return err
		}
		a, err = h.aheadOf(ctx, row)
		if err != nil {
			return err
		}
	}
	return fmt.Errorf("row %.64q is written to faster than it can be deleted", row.Key)
}

// markers returns a cell block that deletes each visible column up to a timestamp.
func (a ahead) markers(key []byte, timestamp int64) (block []byte, count int32) {
	for at := range a {
		if a.visible(at) == 0 {
			continue
		}
		marker := at.cell(key, timestamp, hfile.DeleteColumn)
		if at.qualifier == "" { // HBase would skip the family's markers along with this column
			marker.Type = hfile.DeleteFamily
		}
		block, count = hbase.AppendCell(block, &marker), count+1
	}
	return block, count
}

// mutateRow makes changes to one row atomically, if the condition holds or there is none.
func (h *handle) mutateRow(
	ctx context.Context, changes []*pb.MutationProto, cells []byte, condition *pb.Condition,
) (done bool, err error) {
	var actions []*pb.Action
	for i, change := range changes {
		actions = append(actions, &pb.Action{Index: new(uint32(i)), Mutation: change})
	}
	err = h.at(ctx, changes[0].Row, func(r hbase.Region) error {
		action := &pb.RegionAction{Region: r.Specifier(), Atomic: new(true), Action: actions}
		call := multiCall(&pb.MultiRequest{RegionAction: []*pb.RegionAction{action}, Condition: condition}, cells)
		if err := h.client.Send(ctx, r.Server, call); err != nil {
			return err
		}
		const processedField = 2
		done = condition == nil || hbase.Extra(call.Response).Uint(processedField) == 1
		return eachResult(call, func(uint64, []byte) {})
	})
	return done && err == nil, err
}

func condition(key []byte, column place, compare pb.CompareType, value []byte) *pb.Condition {
	return &pb.Condition{
		Row: key, Family: []byte(column.family), Qualifier: []byte(column.qualifier), CompareType: &compare,
		Comparator: &pb.Comparator{
			Name:                 new("org.apache.hadoop.hbase.filter.BinaryComparator"),
			SerializedComparator: hbase.Encode(&pb.BinaryComparator{Comparable: &pb.ByteArrayComparable{Value: value}}),
		},
	}
}

// Increment needs no look ahead for a counter that exists, since HBase stamps the
// sum after it. A new one may be behind a marker, and is then made again above that.
func (h *handle) Increment(ctx context.Context, key []byte, column string, delta int64) (int64, error) {
	defer settle()
	row := engine.Row{Key: key}
	row.Cells = []engine.Cell{{Column: column, Value: binary.BigEndian.AppendUint64(nil, uint64(delta))}}
	var a ahead
	for {
		cell, err := h.increment(ctx, row, a)
		if err != nil {
			return 0, err
		}
		if sum := int64(binary.BigEndian.Uint64(cell.Value)); sum != delta {
			return sum, nil
		}
		get := &pb.Get{TimeRange: since(cell.Timestamp), MaxVersions: new(uint32(math.MaxInt32))}
		get.Column = []*pb.Column{{Family: cell.Family}}
		found, err := h.getRaw(ctx, []engine.Row{row}, get)
		if err != nil {
			return 0, fmt.Errorf("%w: %w", engine.ErrUnknown, err)
		}
		if !hidden(cell, found[string(key)]) {
			return delta, nil
		}
		a, err = newAhead(found[string(key)])
		if err != nil {
			return 0, err
		}
	}
}

// increment returns the cell with the sum.
func (h *handle) increment(ctx context.Context, row engine.Row, a ahead) (*hfile.Cell, error) {
	change := mutation(row)
	change.MutateType = pb.MutationProto_INCREMENT.Enum()
	_, sum, err := h.mutateOnce(ctx, change, h.appendCells(nil, row, a, 0), nil)
	if e, ok := errors.AsType[*hbase.JavaError](err); ok && strings.Contains(e.Message, "Field is not a long") {
		return nil, engine.NotACounter(row.Cells[0].Column)
	} else if err != nil {
		return nil, err
	}
	if len(sum) != 1 || len(sum[0].Value) != 8 {
		return nil, errors.New("the region server's answer to an increment has no sum")
	}
	return &sum[0], nil
}

func (h *handle) PutIf(ctx context.Context, row engine.Row, column string, want []byte) (bool, error) {
	a, err := h.aheadOf(ctx, row)
	if err != nil {
		return false, err
	}
	at := h.schema.place(column)
	cells := h.appendCells(nil, row, a, a.visible(at))
	holds := condition(row.Key, at, pb.CompareType_EQUAL, want)
	done, _, err := h.mutateOnce(ctx, mutation(row), cells, holds)
	return done, err
}

// mutateOnce makes a change that must not be repeated. It tries again only after a refusal.
func (h *handle) mutateOnce(
	ctx context.Context, change *pb.MutationProto, cells []byte, condition *pb.Condition,
) (done bool, result []hfile.Cell, err error) {
	response := new(pb.MutateResponse)
	call := &hbase.Call{Service: hbase.ClientService, Method: "Mutate", Response: response, Cells: cells}
	err = h.at(ctx, change.Row, func(r hbase.Region) error {
		call.Request = &pb.MutateRequest{Region: r.Specifier(), Mutation: change, Condition: condition}
		err := h.client.Send(ctx, r.Server, call)
		if hbase.Lost(err) {
			return hbase.Final(fmt.Errorf("%w: %w", engine.ErrUnknown, err))
		}
		return err
	})
	if err == nil {
		result, err = hbase.ResultCells(response.Result, call.ReplyCells)
	}
	return response.GetProcessed(), result, err
}

// settle lets the millisecond pass, so that a delete or an increment does not
// hide the next write of a client that does not look ahead.
func settle() { time.Sleep(time.Millisecond) }

// kindOf tells a put from a delete, which has no cells and removes the row.
func kindOf(row engine.Row) pb.MutationProto_MutationType {
	if len(row.Cells) == 0 {
		return pb.MutationProto_DELETE
	}
	return pb.MutationProto_PUT
}

// mutation describes a change whose cells are in the cell block.
func mutation(row engine.Row) *pb.MutationProto {
	kind := kindOf(row)
	return &pb.MutationProto{Row: row.Key, MutateType: &kind, AssociatedCellCount: new(int32(len(row.Cells)))}
}

// appendCells appends a row's cells to a cell block, stamped as [ahead.stamp] says.
func (h *handle) appendCells(block []byte, row engine.Row, a ahead, anchor int64) []byte {
	for _, c := range row.Cells {
		at := h.schema.place(c.Column)
		cell := at.cell(row.Key, serverTime, hfile.Put)
		if len(a) > 0 {
			cell.Timestamp = a.stamp(at, anchor)
		}
		cell.Value = c.Value
		block = hbase.AppendCell(block, &cell)
	}
	return block
}

func (p place) cell(key []byte, timestamp int64, kind hfile.Type) hfile.Cell {
	return hfile.Cell{
		Row: key, Family: []byte(p.family), Qualifier: []byte(p.qualifier), Timestamp: timestamp, Type: kind,
	}
}
