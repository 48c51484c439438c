package hbasetable

import (
	"bytes"
	"context"
	"sync/atomic"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// handle is an open table.
type handle struct {
	db     *db
	client *hbase.Client
	name   string
	schema *schema
	// checked names the first region as it was when the stored salt was last seen to be ours.
	checked atomic.Pointer[[]byte]
	// touched is set once the table may hold a cell.
	touched atomic.Bool
}

func (h *handle) Salt() string           { return h.schema.Salt }
func (h *handle) Schema() *engine.Schema { return &h.schema.Schema }

// Splits goes by the table's regions as they are now, not as they were last seen.
func (h *handle) Splits(ctx context.Context) (splits [][]byte, err error) {
	h.client.Forget(h.name)
	err = h.retry(ctx, func(regions []hbase.Region) error {
		for _, r := range regions[1:] {
			splits = append(splits, r.Start)
		}
		return nil
	})
	return splits, err
}

// SetSalt changes the table's descriptor, for which HBase reopens each region.
func (h *handle) SetSalt(ctx context.Context, salt string) error {
	descriptor := proto.CloneOf(h.schema.descriptor)
	if err := h.db.mark(ctx, descriptor, h.schema.record, salt); err != nil {
		return err
	}
	return h.client.Procedure(ctx, "ModifyTable", &pb.ModifyTableRequest{
		TableName: descriptor.TableName, TableSchema: descriptor, NonceGroup: nonce(), Nonce: nonce(),
	})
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

// retry calls try with the table's regions, until it succeeds or fails for good.
func (h *handle) retry(ctx context.Context, try func([]hbase.Region) error) error {
	return h.client.Retry(ctx, h.name, func() error {
		regions, err := h.regions(ctx)
		if err != nil {
			return err
		}
		return try(regions)
	})
}

// at is retry with the region that holds key.
func (h *handle) at(ctx context.Context, key []byte, try func(hbase.Region) error) error {
	return h.retry(ctx, func(regions []hbase.Region) error { return try(regions[hbase.Locate(regions, key)]) })
}

func (h *handle) Get(ctx context.Context, key []byte) ([]engine.Cell, error) {
	var cells []hfile.Cell
	err := h.at(ctx, key, func(r hbase.Region) (err error) {
		cells, err = h.client.Get(ctx, r, &pb.Get{Row: key})
		return err
	})
	if err != nil {
		return nil, err
	}
	var doubts doubts
	row := rowBuilder{schema: h.schema}
	for i := range cells {
		doubts.note(&cells[i])
		row.add(&cells[i], engine.Never)
	}
	rows, err := doubts.resolve(ctx, h, []engine.Row{{Key: key, Cells: row.take()}})
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0].Cells, nil
}
