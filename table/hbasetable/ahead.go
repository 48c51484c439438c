package hbasetable

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/tsuna/gohbase/pb"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hbase"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// HBase orders writes by timestamp alone, and silently hides one that is behind
// a cell or a delete marker. Those can be ahead of its clock: an increment stamps
// its cell a millisecond after the last, so over 1,000 a second run into the
// future, and any client may choose a timestamp. So each write first asks what is
// ahead in its rows. That is nearly always nothing, which a server finds without
// opening a file, and then the server stamps the write as usual.
//
// Keeping our own increments from running ahead would spare that read. But it
// takes either a limit of 1,000 a second or a compare-and-set that starves under
// contention, and does nothing about other clients.

const (
	// serverTime asks the server to stamp a cell.
	serverTime = math.MaxInt64
	// clockLead is how far this machine's clock may be ahead of a server's, in milliseconds.
	clockLead = 20
)

var errEndOfTime = errors.New("a cell has the last timestamp that HBase allows, so no write can follow it")

// ahead is a row's newest values and markers, of those stamped at about the present or later.
type ahead map[place]stamps

// place is a column, or a whole family.
type place struct {
	family, qualifier string
	whole             bool
}

type stamps struct {
	value   int64 // of the newest value
	deleted int64 // just above the newest marker
}

func placeOf(c *hfile.Cell) place {
	whole := c.Type == hfile.DeleteFamily || c.Type == hfile.DeleteFamilyVersion
	return place{string(c.Family), string(c.Qualifier), whole}
}

func (s *schema) place(column string) place {
	family, qualifier := s.Split(column)
	return place{family: family, qualifier: qualifier}
}

func newAhead(cells []hfile.Cell) (ahead, error) {
	a := ahead{}
	for i, c := range cells {
		if c.Timestamp >= serverTime-reach*maxMargin {
			return nil, errEndOfTime
		}
		at := placeOf(&cells[i])
		s := a[at]
		if c.Type == hfile.Put {
			s.value = max(s.value, c.Timestamp)
		} else {
			s.deleted = max(s.deleted, c.Timestamp+1)
		}
		a[at] = s
	}
	return a, nil
}

// floor returns the lowest timestamp at which a put is seen, or 0 if the server's
// own will do. Of two values with one timestamp, the later write wins.
func (a ahead) floor(column place) int64 {
	return max(a[column].value, a[column].deleted, a[place{family: column.family, whole: true}].deleted)
}

// visible returns the timestamp of a column's value, or 0 if it has none ahead that a read would see.
func (a ahead) visible(column place) int64 {
	if value := a[column].value; value == a.floor(column) {
		return value
	}
	return 0
}

// stamp returns the timestamp for a put. Under a condition on a cell stamped
// anchor, the server's own is the later of its clock and that cell's, found with
// the row locked. Nothing else can keep up with a counter in use.
func (a ahead) stamp(column place, anchor int64) int64 {
	floor, now := a.floor(column), time.Now().UnixMilli()
	if floor > anchor || floor == 0 && anchor > now { // the second keeps other columns out of the future
		return max(floor, now)
	}
	return serverTime
}

// lookAhead returns what is ahead in those rows that have anything, by key.
func (h *handle) lookAhead(ctx context.Context, rows []engine.Row) (map[string]ahead, error) {
	if h.untouched(ctx) {
		return nil, nil
	}
	found, err := h.getRaw(ctx, rows, &pb.Get{TimeRange: since(time.Now().UnixMilli() - clockLead)})
	if hbase.Threw(err, "AccessDeniedException") { // a user may be allowed to write and not to read
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	all := make(map[string]ahead, len(found))
	for key, cells := range found {
		all[key], err = newAhead(cells)
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func (h *handle) aheadOf(ctx context.Context, row engine.Row) (ahead, error) {
	found, err := h.lookAhead(ctx, []engine.Row{row})
	return found[string(row.Key)], err
}

// untouched reports whether the table has never been written to, which spares
// its first fill from looking ahead. Once the answer is no, it is not asked again.
func (h *handle) untouched(ctx context.Context) bool {
	if h.touched.Load() {
		return false
	}
	errTouched := errors.New("touched")
	err := h.eachLoad(ctx, func(_ hbase.Region, load *pb.RegionLoad) error {
		if load.GetWriteRequestsCount() > 0 || load.GetStorefiles() > 0 {
			return errTouched
		}
		return nil
	})
	h.touched.Store(true) // if not yet, then by the write that asks
	return err == nil
}

func since(timestamp int64) *pb.TimeRange {
	return &pb.TimeRange{From: new(uint64(timestamp)), To: new(uint64(math.MaxInt64))}
}

// raw makes a read return markers, and the values that they hide.
func raw() []*pb.NameBytesPair { return []*pb.NameBytesPair{{Name: new("_raw_"), Value: []byte{0xff}}} }

// hidden reports whether any of markers deletes a value.
func hidden(value *hfile.Cell, markers []hfile.Cell) bool {
	return slices.ContainsFunc(markers, func(m hfile.Cell) bool {
		if !bytes.Equal(m.Family, value.Family) {
			return false
		}
		column := bytes.Equal(m.Qualifier, value.Qualifier)
		if m.Type == hfile.DeleteFamily || m.Type == hfile.DeleteColumn && column {
			return m.Timestamp >= value.Timestamp
		}
		oneVersion := m.Type == hfile.DeleteFamilyVersion || m.Type == hfile.Delete && column
		return oneVersion && m.Timestamp == value.Timestamp
	})
}

// aheadScan tells a load what is ahead in the rows of a range, as it comes to them.
type aheadScan struct {
	cursor *cursor // nil at the end
	rows   []engine.Row
}

func (h *handle) scanAhead(from, to []byte, timestamp int64) *aheadScan {
	const pageRows, pageBytes = 10_000, 1 << 20
	c := h.newCursor(engine.Span{From: from, To: to, PageRows: pageRows, PageBytes: pageBytes})
	c.rawSince, c.row.versions = timestamp, true
	return &aheadScan{cursor: c}
}

// at takes keys in ascending order.
func (s *aheadScan) at(ctx context.Context, key []byte) (_ ahead, err error) {
	for s.cursor != nil && (len(s.rows) == 0 || bytes.Compare(s.rows[0].Key, key) < 0) {
		if len(s.rows) > 0 {
			s.rows = s.rows[1:]
			continue
		}
		s.rows, err = s.cursor.Next(ctx)
		if err != nil && !hbase.Threw(err, "AccessDeniedException") {
			return nil, err
		}
		if len(s.rows) == 0 {
			s.close()
		}
	}
	if len(s.rows) == 0 || !bytes.Equal(s.rows[0].Key, key) {
		return nil, nil
	}
	var cells []hfile.Cell
	for _, c := range s.rows[0].Cells {
		cells = append(cells, s.cursor.table.schema.unpack(key, c))
	}
	return newAhead(cells)
}

func (s *aheadScan) close() {
	if s.cursor != nil {
		s.cursor.Close()
		s.cursor = nil
	}
}
