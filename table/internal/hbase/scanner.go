package hbase

import (
	"context"
	"encoding/binary"
	"errors"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/hfile"
)

// Get makes one attempt to read a row.
func (c *Client) Get(ctx context.Context, region Region, get *pb.Get) ([]hfile.Cell, error) {
	var response pb.GetResponse
	request := &pb.GetRequest{Region: region.Specifier(), Get: get}
	call := &Call{Service: ClientService, Method: "Get", Request: request, Response: &response}
	if err := c.Send(ctx, region.Server, call); err != nil {
		return nil, err
	}
	return ResultCells(response.Result, call.ReplyCells)
}

// Scanner is a scan of one region. After an error it can only be closed.
type Scanner struct {
	client *Client
	region Region
	scan   *pb.Scan
	id     *uint64 // nil unless the server holds a scanner for us
	calls  uint64  // lets the server refuse a call that would skip a page
	done   bool
}

// Scan returns a scanner that has yet to send anything.
func (c *Client) Scan(region Region, scan *pb.Scan) *Scanner {
	return &Scanner{client: c, region: region, scan: scan}
}

// Done reports whether the region has no more rows.
func (s *Scanner) Done() bool { return s.done }

// Next returns a cell block of up to rows rows, and whether the last of them may
// go on in the next. It is empty if the server has only shown that it is alive.
func (s *Scanner) Next(ctx context.Context, rows int) (block []byte, partial bool, err error) {
	request := &pb.ScanRequest{
		ScannerId: s.id, NextCallSeq: new(s.calls), NumberOfRows: new(uint32(rows)),
		ClientHandlesPartials: new(true), ClientHandlesHeartbeats: new(true),
	}
	if s.id == nil {
		request.Region, request.Scan = s.region.Specifier(), s.scan
	}
	var response pb.ScanResponse
	call := &Call{Service: ClientService, Method: "Scan", Request: request, Response: &response}
	if err := s.client.Send(ctx, s.region.Server, call); err != nil {
		return nil, false, err
	}
	s.calls++
	s.id = response.ScannerId
	s.done = !response.GetMoreResultsInRegion() || !response.GetMoreResults()
	if s.done {
		s.id = nil // the server has closed it
		return call.ReplyCells, false, nil
	}
	flags := response.PartialFlagPerResult
	return call.ReplyCells, len(flags) == 0 || flags[len(flags)-1], nil
}

// Close frees the server's scanner. If that fails, its lease runs out instead.
func (s *Scanner) Close() {
	if s.id == nil {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.client.Send(ctx, s.region.Server, &Call{
		Service: ClientService, Method: "Scan", Response: new(pb.ScanResponse),
		Request: &pb.ScanRequest{ScannerId: s.id, CloseScanner: new(true), NumberOfRows: new(uint32(0))},
	})
	s.id = nil
}

// AppendCell appends to a cell block, where each cell follows its length.
func AppendCell(block []byte, c *hfile.Cell) []byte {
	start := len(block)
	block = c.Append(append(block, 0, 0, 0, 0))
	binary.BigEndian.PutUint32(block[start:], uint32(len(block)-start-4))
	return block
}

// NextCell reads the first cell of a cell block and returns the rest.
func NextCell(c *hfile.Cell, block []byte) (rest []byte, err error) {
	if len(block) >= 4 && uint64(binary.BigEndian.Uint32(block)) <= uint64(len(block)-4) {
		end := 4 + binary.BigEndian.Uint32(block)
		_, err := c.Parse(block[4:end])
		if err == nil {
			return block[end:], nil
		}
	}
	return nil, errors.New("a region server sent cells that do not parse")
}

// ResultCells returns the cells of one row, which a server puts in the result or in the cell block as it sees fit.
func ResultCells(result *pb.Result, block []byte) (cells []hfile.Cell, err error) {
	for _, c := range result.GetCell() {
		cells = append(cells, hfile.Cell{
			Row: c.Row, Family: c.Family, Qualifier: c.Qualifier,
			Timestamp: int64(c.GetTimestamp()), Type: hfile.Type(c.GetCellType()), Value: c.Value,
		})
	}
	for len(block) > 0 && err == nil {
		cells = append(cells, hfile.Cell{})
		block, err = NextCell(&cells[len(cells)-1], block)
	}
	return cells, err
}
