package hbasetable

import (
	"bytes"
	"context"
	"fmt"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// Regions asks the region servers for their counts. The master's are seconds old.
func (h *handle) Regions(ctx context.Context) (counted []engine.Region, err error) {
	err = h.client.Retry(ctx, h.name, func() error {
		counted = nil
		return h.eachLoad(ctx, func(r hbase.Region, load *pb.RegionLoad) error {
			counted = append(counted, engine.Region{
				Start: bytes.Clone(r.Start), End: bytes.Clone(r.End), Server: r.Server,
				Reads: load.GetReadRequestsCount(), Writes: load.GetWriteRequestsCount(),
			})
			return nil
		})
	})
	return counted, err
}

// eachLoad calls f with each region's figures, in key order, until it fails.
func (h *handle) eachLoad(ctx context.Context, f func(hbase.Region, *pb.RegionLoad) error) error {
	regions, err := h.regions(ctx)
	if err != nil {
		return err
	}
	loads := map[string]map[string]*pb.RegionLoad{} // by server, then by region
	for _, r := range regions {
		if loads[r.Server] == nil {
			loads[r.Server], err = h.loads(ctx, r.Server)
			if err != nil {
				return err
			}
		}
		load := loads[r.Server][string(r.Name)]
		if load == nil {
			return hbase.Transient(fmt.Errorf("region %q is not open on %s", r.Name, r.Server))
		}
		if err := f(r, load); err != nil {
			return err
		}
	}
	return nil
}

func (h *handle) loads(ctx context.Context, server string) (map[string]*pb.RegionLoad, error) {
	request := wire.Builder(nil).Bytes(1, hbase.Encode(hbase.TableName(h.name)))
	response, err := h.client.SendRaw(ctx, server, hbase.AdminService, "GetRegionLoad", request)
	if err != nil {
		return nil, err
	}
	loads := map[string]*pb.RegionLoad{}
	for _, b := range response.All(1) {
		load := new(pb.RegionLoad)
		if err := proto.Unmarshal(b, load); err != nil {
			return nil, fmt.Errorf("the request counts from %s: %w", server, err)
		}
		loads[string(load.GetRegionSpecifier().GetValue())] = load
	}
	return loads, nil
}
