package hbasetable

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
)

// handle is an open table.
type handle struct {
	db     *db
	client *hbase.Client
	name   string
	schema *schema
	// checked names the first region as it was when the stored salt was last seen to be ours.
	checked atomic.Pointer[[]byte]
}

func (h *handle) Salt() string { return h.schema.Salt }

// SetSalt changes the table's descriptor, for which HBase reopens each region.
func (h *handle) SetSalt(ctx context.Context, salt string) (err error) {
	r, descriptor := h.schema.record, proto.CloneOf(h.schema.descriptor)
	r.Salt = salt
	if r.Root, err = h.db.askRoot(ctx); err != nil {
		return err
	}
	if err := r.store(descriptor); err != nil {
		return err
	}
	return h.client.Procedure(ctx, "ModifyTable",
		&pb.ModifyTableRequest{TableName: descriptor.TableName, TableSchema: descriptor, NonceGroup: nonce(), Nonce: nonce()})
}

// regions returns the table's regions; call it inside Retry. A table that was
// dropped and created again has new ones, and perhaps a salt under which our rows
// would never be found.
func (h *handle) regions(ctx context.Context) ([]hbase.Region, error) {
	regions, err := h.client.Regions(ctx, h.name)
	if err != nil {
		return nil, err
	}
	if name := h.checked.Load(); name != nil && bytes.Equal(*name, regions[0].Name) {
		return regions, nil
	}
	stored, err := h.db.describe(ctx, h.name)
	if err != nil {
		return nil, err
	}
	if stored.Salt != h.schema.Salt {
		return nil, engine.SaltChanged(h.schema.Salt, stored.Salt)
	}
	h.checked.Store(&regions[0].Name)
	return regions, nil
}

// at calls try with the region that holds key, until it succeeds or fails for good.
func (h *handle) at(ctx context.Context, key []byte, try func(hbase.Region) error) error {
	return h.client.Retry(ctx, h.name, func() error {
		regions, err := h.regions(ctx)
		if err != nil {
			return err
		}
		return try(regions[hbase.Locate(regions, key)])
	})
}

func (h *handle) Get(ctx context.Context, key []byte) ([]engine.Cell, error) {
	var response pb.GetResponse
	call := &hbase.Call{Service: hbase.ClientService, Method: "Get", Response: &response}
	err := h.at(ctx, key, func(r hbase.Region) error {
		call.Request = &pb.GetRequest{Region: r.Specifier(), Get: &pb.Get{Row: key}}
		return h.client.Send(ctx, r.Server, call)
	})
	if err != nil {
		return nil, err
	}
	row := rowBuilder{schema: h.schema}
	cells, err := hbase.ResultCells(response.Result, call.ReplyCells)
	for i := range cells {
		row.add(&cells[i])
	}
	return row.take(), err
}

func (h *handle) Increment(ctx context.Context, key []byte, column string, delta int64) (int64, error) {
	defer settle()
	row := engine.Row{Key: key, Cells: []engine.Cell{{Column: column, Value: binary.BigEndian.AppendUint64(nil, uint64(delta))}}}
	response, block, err := h.mutateOnce(ctx, pb.MutationProto_INCREMENT, row, nil)
	if e, ok := errors.AsType[*hbase.JavaError](err); ok && strings.Contains(e.Message, "Field is not a long") {
		return 0, engine.NotACounter(column)
	} else if err != nil {
		return 0, err
	}
	sum, err := hbase.ResultCells(response.Result, block)
	if err != nil || len(sum) != 1 || len(sum[0].Value) != 8 {
		return 0, errors.New("the region server's answer to an increment has no sum")
	}
	return int64(binary.BigEndian.Uint64(sum[0].Value)), nil
}

func (h *handle) PutIf(ctx context.Context, row engine.Row, column string, want []byte) (bool, error) {
	family, qualifier := h.schema.split(column)
	response, _, err := h.mutateOnce(ctx, pb.MutationProto_PUT, row, &pb.Condition{
		Row: row.Key, Family: []byte(family), Qualifier: []byte(qualifier), CompareType: pb.CompareType_EQUAL.Enum(),
		Comparator: &pb.Comparator{
			Name:                 new("org.apache.hadoop.hbase.filter.BinaryComparator"),
			SerializedComparator: hbase.Encode(&pb.BinaryComparator{Comparable: &pb.ByteArrayComparable{Value: want}}),
		},
	})
	return response.GetProcessed(), err
}

// mutateOnce makes a change that must not be repeated. It tries again only after a refusal.
func (h *handle) mutateOnce(ctx context.Context, kind pb.MutationProto_MutationType, row engine.Row, condition *pb.Condition) (*pb.MutateResponse, []byte, error) {
	response := new(pb.MutateResponse)
	call := &hbase.Call{Service: hbase.ClientService, Method: "Mutate", Response: response, Cells: h.appendCells(nil, row)}
	err := h.at(ctx, row.Key, func(r hbase.Region) error {
		call.Request = &pb.MutateRequest{Region: r.Specifier(), Mutation: mutation(kind, row), Condition: condition}
		err := h.client.Send(ctx, r.Server, call)
		if hbase.Lost(err) {
			return hbase.Final(fmt.Errorf("%w: %w", engine.ErrUnknown, err))
		}
		return err
	})
	return response, call.ReplyCells, err
}

// settle lets the millisecond pass. HBase orders writes by timestamp alone: a
// delete hides a put made later in the same millisecond, and an increment stamps
// its cell a millisecond after the last, which could hide the caller's next write.
func settle() { time.Sleep(time.Millisecond) }
