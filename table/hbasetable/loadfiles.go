package hbasetable

import (
	"context"
	"errors"
	"io"
	"slices"

	"github.com/heatsink/heatsink/table/internal/engine"
	"github.com/heatsink/heatsink/table/internal/hfile"
)

// write puts a part's rows in one HFile for each family that has any.
func (l *loader) write(ctx context.Context, p *part) error {
	w := &partWriter{loader: l, part: p, home: []byte(l.schema.Family), tally: engine.Tally{Report: l.load.Written}}
	err := l.load.Each(ctx, p.from, p.to, w.addRow)
	for _, f := range w.files {
		if err == nil {
			err = f.Close()
		}
		err = errors.Join(err, f.out.Close())
	}
	w.tally.Flush()
	p.rows = w.tally.Rows
	return err
}

type partWriter struct {
	*loader
	part  *part
	home  []byte       // the family of columns that name none
	files []familyFile // in the order of part.families
	tally engine.Tally
	cells []hfile.Cell
}

type familyFile struct {
	*hfile.Writer
	out io.WriteCloser
}

func (w *partWriter) addRow(key, encoded []byte) error {
	cells, prefixed := w.cells[:0], false
	for len(encoded) > 0 {
		column, value, rest, err := engine.NextCell(encoded)
		if err != nil {
			return err
		}
		cell := hfile.Cell{Row: key, Family: w.home, Qualifier: column, Timestamp: w.timestamp, Type: hfile.Put, Value: value}
		if w.schema.prefixes != nil {
			if family, qualifier := w.schema.split(string(column)); len(qualifier) < len(column) {
				cell.Family, cell.Qualifier, prefixed = column[:len(family)], column[len(family)+1:], true
			}
		}
		cells, encoded = append(cells, cell), rest
	}
	w.cells = cells
	if prefixed { // without their prefixes the columns have another order, and two may be the same
		slices.Reverse(cells)
		slices.SortStableFunc(cells, func(a, b hfile.Cell) int { return hfile.Compare(&a, &b) })
		cells = slices.CompactFunc(cells, func(a, b hfile.Cell) bool { return hfile.Compare(&a, &b) == 0 })
	}
	for i := range cells {
		f, err := w.file(cells[i].Family)
		if err != nil {
			return err
		}
		if err := f.Add(&cells[i]); err != nil {
			return err
		}
	}
	w.tally.Add()
	return nil
}

func (w *partWriter) file(family []byte) (*hfile.Writer, error) {
	for i, name := range w.part.families {
		if name == string(family) {
			return w.files[i].Writer, nil
		}
	}
	out, err := w.dir.fs.Create(w.dir.path+"/"+string(family), w.part.file)
	if err != nil {
		return nil, err
	}
	f := familyFile{hfile.NewWriter(out), out}
	w.files, w.part.families = append(w.files, f), append(w.part.families, string(family))
	return f.Writer, nil
}
