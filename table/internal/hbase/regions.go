package hbase

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/tsuna/gohbase/pb"
	"google.golang.org/protobuf/proto"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/wire"
)

// Region is a range of a table's keys and the server that has it.
type Region struct {
	Name, Start, End []byte
	Server           string
}

// Specifier names the region in a request.
func (r Region) Specifier() *pb.RegionSpecifier {
	return &pb.RegionSpecifier{Type: pb.RegionSpecifier_REGION_NAME.Enum(), Value: r.Name}
}

// Locate returns the index of the region that holds key.
func Locate(regions []Region, key []byte) int {
	return sort.Search(len(regions), func(i int) bool { return bytes.Compare(regions[i].Start, key) > 0 }) - 1
}

// Regions returns a table's regions in order, covering every key. They may be
// out of date, so call it inside [Client.Retry].
func (c *Client) Regions(ctx context.Context, table string) ([]Region, error) {
	if regions := c.cached(table); regions != nil {
		return regions, nil
	}
	if err := c.askingMeta.Acquire(ctx, 1); err != nil {
		return nil, context.Cause(ctx)
	}
	defer c.askingMeta.Release(1)
	if regions := c.cached(table); regions != nil {
		return regions, nil
	}
	regions, err := c.readMeta(ctx, table)
	if err != nil {
		return nil, err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.regions[table] = regions
	return regions, nil
}

func (c *Client) cached(table string) []Region {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.regions[table]
}

// Forget drops what is known of the servers and of a table's regions.
func (c *Client) Forget(table string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.regions, table)
	clear(c.servers)
}

// AtMeta calls try with the region of hbase:meta, which lists all others, until it succeeds or fails for good.
func (c *Client) AtMeta(ctx context.Context, try func(Region) error) error {
	return c.Retry(ctx, "", func() error {
		meta, err := c.meta(ctx)
		if err != nil {
			return err
		}
		return try(meta)
	})
}

func (c *Client) meta(ctx context.Context) (Region, error) {
	addr, err := c.server(ctx, metaNode)
	return Region{Name: []byte("hbase:meta,,1"), Server: addr}, err
}

func (c *Client) readMeta(ctx context.Context, table string) ([]Region, error) {
	meta, err := c.meta(ctx)
	if err != nil {
		return nil, err
	}
	if err := c.checkEnabled(ctx, meta, table); err != nil {
		return nil, err
	}
	scanner := c.Scan(meta, &pb.Scan{
		// A space sorts before any other name's next letter.
		StartRow: []byte(table + ",,"), StopRow: []byte(table + " ,,"),
		Column: []*pb.Column{{Family: []byte("info"), Qualifier: [][]byte{[]byte("regioninfo"), []byte("server")}}},
	})
	defer scanner.Close()
	var blocks []byte
	for !scanner.Done() {
		block, _, err := scanner.Next(ctx, math.MaxInt32)
		if err != nil {
			return nil, err
		}
		blocks = append(blocks, block...)
	}
	return parseRegions(blocks)
}

func parseRegions(block []byte) (regions []Region, err error) {
	cells, err := ResultCells(nil, block)
	if err != nil {
		return nil, err
	}
	for _, cell := range cells {
		if string(cell.Qualifier) == "server" {
			if n := len(regions); n > 0 && bytes.Equal(regions[n-1].Name, cell.Row) {
				regions[n-1].Server = string(cell.Value)
			}
			continue
		}
		var info pb.RegionInfo
		if err := proto.Unmarshal(bytes.TrimPrefix(cell.Value, []byte("PBUF")), &info); err != nil {
			return nil, fmt.Errorf("region %q in hbase:meta: %w", cell.Row, err)
		}
		if Serves(&info) {
			regions = append(regions, Region{Name: cell.Row, Start: info.StartKey, End: info.EndKey})
		}
	}
	if !Tiles(regions, func(r Region) (start, end []byte) { return r.Start, r.End }) {
		return nil, Transient(errors.New("its regions in hbase:meta have a gap or an overlap"))
	}
	return regions, nil
}

// Serves reports whether a region is the one that holds its keys: not a replica, nor the parent of a split.
func Serves(info *pb.RegionInfo) bool { return !info.GetSplit() && info.GetReplicaId() == 0 }

// Tiles reports whether regions, in order, cover every key once.
func Tiles[R any](regions []R, bounds func(R) (start, end []byte)) bool {
	var covered []byte
	for i, r := range regions {
		start, end := bounds(r)
		if !slices.Equal(start, covered) || (len(end) == 0) != (i == len(regions)-1) {
			return false
		}
		covered = end
	}
	return len(regions) > 0
}

// checkEnabled spares callers from waiting for regions that will not open.
func (c *Client) checkEnabled(ctx context.Context, meta Region, table string) error {
	cells, err := c.Get(ctx, meta, &pb.Get{
		Row:    []byte(table),
		Column: []*pb.Column{{Family: []byte("table"), Qualifier: [][]byte{[]byte("state")}}},
	})
	if err != nil {
		return err
	}
	if len(cells) == 0 {
		return engine.ErrNotFound
	}
	const disabled = 1
	state, err := wire.Parse(cells[0].Value)
	if state.Uint(1) == disabled {
		return errors.New("it is disabled in HBase")
	}
	return err
}
